// The Idempotency-Key header for Express 5. This file needs only express and pg: copy it.
import { STATUS_CODES, validateHeaderValue } from "node:http";
import { MIMEType, TextDecoder } from "node:util";
import express from "express";
import type pg from "pg";

/**
 * Does the work on `db`, inside the key's transaction. A final response, a decline too, commits
 * with the work and is replayed. Any other, or an exception, rolls back and leaves the key free.
 */
export type Handler = (db: pg.ClientBase, input: Input) => Promise<Response>;

export interface Input {
  req: express.Request;
  scope: string;
  body: Buffer;
  /** The parsed body, if it is JSON. */
  json: unknown;
}

export interface Options {
  pool: pg.Pool;
  /** Names the authenticated user. */
  scope: (req: express.Request, res: express.Response) => string;
  /** A PostgreSQL interval; by default, the setting idempotency.ttl. */
  ttl?: string;
  /** By default, "100kb". */
  maxBody?: string;
  cache?: ReplayCache;
}

/** The arguments of idem_begin. */
export interface Attempt {
  key: string;
  scope: string;
  request: string | null;
  requestBody: Buffer;
}

/** An idem_result that has a response. */
export interface Answer {
  outcome: "new" | "replay";
  response: [name: string, value: string][];
  response_status: number;
  response_body: Buffer;
  expires_at: Date;
}

/** Neither method may fail. */
export interface ReplayCache {
  get(attempt: Attempt): Promise<Answer | undefined>;
  set(attempt: Attempt, answer: Answer): Promise<void>;
}

/** A refusal, which sendProblem turns into application/problem+json. It is never stored. */
export class Problem extends Error {
  constructor(readonly status: number, detail: string, readonly headers: Record<string, string> = {}) {
    super(detail);
  }
}

/** Use as `app.post(path, guard(handler, options))`, with no body parser before it. */
export function guard(handler: Handler, options: Options): express.RequestHandler[] {
  const answerOnce: express.RequestHandler = async (req, res) => {
    const [key, scope, body] = [readKey(req), options.scope(req, res), readBody(req)];
    const json = readJson(req, body);
    // JSON is compared by value, as jsonb. The target and any other body are compared as bytes.
    const requestBody = Buffer.concat([Buffer.from(target(req, body)), ...(json ? [] : [body])]);
    const attempt = { key, scope, request: json ? forJsonb(json.text) : null, requestBody };

    let answer = await options.cache?.get(attempt);
    if (!answer) {
      const input = { req, scope, body, json: json?.value };
      answer = await transact(options, attempt, (db) => handler(db, input));
      if (isFinal(answer)) await options.cache?.set(attempt, answer);
    }
    for (const [name, value] of answer.response) res.appendHeader(name, value);
    if (answer.outcome === "replay") res.setHeader("Idempotent-Replayed", "true");
    res.status(answer.response_status).end(answer.response_body);
  };
  return [express.raw({ type: () => true, limit: options.maxBody ?? "100kb" }), answerOnce];
}

/** Storing a "try again" would make it the answer to every retry. */
function isFinal({ response_status: status, response: headers }: Answer): boolean {
  if (status === 409) return !headers.some(([name]) => name === "retry-after");
  return status < 500 && status !== 408 && status !== 429;
}

async function transact(
  { pool, ttl }: Options,
  attempt: Attempt,
  work: (db: pg.ClientBase) => Promise<Response>,
): Promise<Answer> {
  const db = await pool.connect();
  let broken = false;
  const discard = (): void => void (broken = true);
  // Without a listener, a lost connection would end the process.
  db.on("error", discard);
  try {
    await db.query("BEGIN");
    const answer = (await begin(db, attempt, ttl)) ?? (await finish(db, attempt, await work(db)));
    await db.query(isFinal(answer) ? "COMMIT" : "ROLLBACK");
    return answer;
  } catch (error) {
    await db.query("ROLLBACK").catch(discard);
    throw error;
  } finally {
    db.off("error", discard).release(broken);
  }
}

/** Returns the stored answer, or nothing if the work is ours to do. */
async function begin(db: pg.ClientBase, attempt: Attempt, ttl?: string): Promise<Answer | undefined> {
  const { rows: [claim] } = await db
    .query<Answer | { outcome: "in_progress" }>(
      "SELECT * FROM idem_begin($1, $2, scope => $3, request_body => $4, ttl => $5)",
      [attempt.key, attempt.request, attempt.scope, attempt.requestBody, ttl],
    )
    .catch((error: pg.DatabaseError) => {
      if (error.code === "ID001") throw new Problem(422, "This key was used for another request.");
      if (error.code === "22003") throw new Problem(400, "A number in the body is out of range.");
      if (error.code === "54001") throw new Problem(400, "The body is nested too deeply.");
      throw error;
    });
  if (claim?.outcome === "in_progress") {
    throw new Problem(409, "A request with this key is in progress.", { "Retry-After": "1" });
  }
  return claim?.outcome === "replay" ? claim : undefined;
}

async function finish(db: pg.ClientBase, attempt: Attempt, response: Response): Promise<Answer> {
  const body = Buffer.from(await response.arrayBuffer());
  const headers = [...response.headers];
  if (!response.headers.has("date")) headers.push(["date", new Date().toUTCString()]);
  // An answer that can't be sent must not commit.
  for (const [name, value] of headers) validateHeaderValue(name, value);

  const { rows } = await db.query<Answer>(
    "SELECT * FROM idem_finish($1, $2, scope => $3, response_status => $4, response_body => $5)",
    [attempt.key, JSON.stringify(headers), attempt.scope, response.status, body],
  );
  return rows[0]!;
}

function readKey(req: express.Request): string {
  const [header, ...others] = req.headersDistinct["idempotency-key"] ?? [];
  if (header === undefined || others.length > 0) {
    throw new Problem(400, "Send exactly one Idempotency-Key header.");
  }
  // A bare key has no comma, because that is how proxies join repeated headers.
  const quoted = /^"((?:[^"\\]|\\["\\])*)"$/.exec(header)?.[1];
  if (/[^ -~]/.test(header) || (quoted === undefined && /[", ]/.test(header))) {
    throw new Problem(400, "An Idempotency-Key is printable ASCII, quoted if it has a space, comma or quote.");
  }
  const key = quoted?.replace(/\\(.)/g, "$1") ?? header;
  if (key.trim() === "" || key.length > 1024) {
    throw new Problem(400, "An Idempotency-Key has 1 to 1,024 characters and is not blank.");
  }
  return key;
}

function readBody(req: express.Request): Buffer {
  if (Buffer.isBuffer(req.body)) return req.body;
  if (req.is("*/*") === null) return Buffer.alloc(0);
  throw new Error("the guard got no body: the client left, or a body parser ran first");
}

function readJson(req: express.Request, body: Buffer): { text: string; value: unknown } | undefined {
  if (body.length === 0 || !req.is(["json", "+json"])) return undefined;
  try {
    const charset = new MIMEType(req.get("Content-Type") ?? "").params.get("charset") ?? "utf-8";
    const text = new TextDecoder(charset, { fatal: true }).decode(body);
    return { text, value: JSON.parse(text) };
  } catch (error) {
    if (error instanceof RangeError) throw new Problem(415, "The body's charset is not supported.");
    throw new Problem(400, `The body is not valid JSON: ${(error as Error).message}`);
  }
}

/**
 * Works on the text, because parsing rounds integers past 2^53. Each string is encoded a second
 * time, because jsonb refuses \u0000 and lone surrogates.
 */
function forJsonb(text: string): string {
  const strings = /"[^"\\]*(?:\\.[^"\\]*)*"/g;
  return text.replace(strings, (string) => JSON.stringify(JSON.stringify(JSON.parse(string))));
}

/** Method, path, media type and query. Only parameters of the same name keep their order. */
function target(req: express.Request, body: Buffer): string {
  const [path, query = ""] = req.originalUrl.split(/\?(.*)/s);
  const name = (parameter: string): string => parameter.replace(/=.*/s, "");
  const parameters = query.split("&").sort((a, b) => +(name(a) > name(b)) - +(name(a) < name(b)));
  const mediaType = body.length > 0 ? req.is("*/*") : null;
  return JSON.stringify([req.method, path, mediaType, parameters]);
}

/** A problem to return from a handler, so that it is stored: a decline, for one. */
export function problemResponse(status: number, detail: string): Response {
  const headers = { "Content-Type": "application/problem+json" };
  return Response.json({ title: STATUS_CODES[status], status, detail }, { status, headers });
}

/** The error handler, for `app.use` after the routes. */
export const sendProblem: express.ErrorRequestHandler = async (error: Error, _req, res, next) => {
  if (res.headersSent) return next(error);
  const { status, message, headers } = asProblem(error);
  const body = await problemResponse(status, message).text();
  res.status(status).set(headers).type("application/problem+json").end(body);
};

function asProblem(error: Error & { status?: number; expose?: boolean }): Problem {
  if (error instanceof Problem) return error;
  // Express's own refusals. A status alone proves nothing: errors of HTTP clients have one too.
  if (error.status && (error.expose || error instanceof URIError)) {
    return new Problem(error.status, error.message);
  }
  console.error(error);
  return new Problem(500, "The request failed. Retry it with the same key.");
}
