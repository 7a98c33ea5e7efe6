import type express from "express";
import type pg from "pg";
import { problemAnswer } from "../http/answer.ts";
import { readBody, tooLarge } from "../http/body.ts";
import { type GuardInput, type GuardOptions, type Outcome, ordinaryGuard } from "../http/core.ts";
import { HeldResponse, setHeaders } from "../http/held-response.ts";
import { failure, type FormatProblem, Problem } from "../http/problem.ts";
import { isJson, mediaTypeOf } from "../http/stored-request.ts";

export { Problem, problemResponse } from "../http/problem.ts";

export interface Input extends GuardInput {
  req: express.Request;
  res: express.Response;
}

/** Does its work on `db`. It returns a Response, or sends one through `res`. */
export type Handler<Db = pg.ClientBase> = (db: Db, input: Input) => unknown;

export type Options<Db = pg.ClientBase> = GuardOptions<Db> & {
  /** Names the authenticated user. */
  scope: (req: express.Request, res: express.Response) => string | Promise<string>;
};

/** The options of the guard that a request has passed, for sendProblem. */
const guarded = new WeakMap<express.Response, { formatProblem?: FormatProblem; onError?: (error: unknown) => void }>();

/** Use it as `app.post(path, guard(handler, options))`. */
export function guard<Db = pg.ClientBase>(handler: Handler<Db>, options: Options<Db>): express.RequestHandler {
  const core = ordinaryGuard(options);
  return (req, res, next) => {
    let held: HeldResponse | undefined;
    core.answer({
      method: req.method,
      target: req.originalUrl,
      header: (name) => req.headers[name]?.toString(),
      readBody: (limit) => bodyOf(req, limit),
      scope: () => options.scope(req, res),
      handle(db, input) {
        req.body ??= input.json === undefined ? input.body : input.json;
        held = new HeldResponse(res);
        return handler(db, { ...input, req, res });
      },
      collect: (returned) => held!.collect(returned),
    }).then(
      (outcome) => {
        held?.restore();
        send(res, outcome);
      },
      (error: unknown) => {
        held?.restore();
        guarded.set(res, options);
        // To Express, next() without an error means "try the next route".
        next(error || new Error("the handler threw nothing"));
      },
    ).catch(next);
  };
}

function send(res: express.Response, outcome: Outcome): void {
  setHeaders(res, outcome);
  // Node sends no length once a handler's own has been removed.
  if (outcome.status !== 204 && outcome.status !== 304) res.setHeader("Content-Length", outcome.body.length);
  res.status(outcome.status).end(outcome.body);
}

async function bodyOf(req: express.Request, limit: number): Promise<Buffer> {
  if (!req.readableEnded) return readBody(req, req.headers["content-encoding"], limit);
  const body = parsedBody(req);
  if (body.length > limit) throw tooLarge(limit);
  return body;
}

/** Gets the body back from a parser that ran first, if the result is the same request. */
function parsedBody(req: express.Request): Buffer {
  if (Buffer.isBuffer(req.body)) return req.body;
  if (!req.readableDidRead) return Buffer.alloc(0);
  const contentType = req.headers["content-type"] ?? "";
  if (req.body === undefined || !isJson(mediaTypeOf(contentType)) || /charset=(?!"?utf-8)/i.test(contentType)) {
    throw new Error("a body parser read the request before the guard: mount it after the guarded routes");
  }
  return Buffer.from(JSON.stringify(req.body, (_name, value: unknown) => {
    if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
      throw new Error("express.json() has rounded a number of the body: mount it after the guarded routes");
    }
    return value;
  }));
}

/** An error handler that answers every error as a problem. Use it as `app.use(sendProblem)`, after the routes. */
export const sendProblem: express.ErrorRequestHandler = (error: unknown, _req, res, next) => {
  if (res.headersSent) return next(error);
  const { formatProblem, onError = console.error } = guarded.get(res) ?? {};
  let problem = error instanceof Problem ? error : expressRefusal(error as Error);
  if (!problem) {
    onError(error);
    problem = failure();
  }
  problemAnswer(problem, formatProblem).then((answer) => send(res, answer)).catch(next);
};

/** A status alone proves nothing, because the errors of HTTP clients have one too. */
function expressRefusal(error: Error & { status?: number; expose?: boolean }): Problem | undefined {
  return error.status && (error.expose || error instanceof URIError) ? new Problem(error.status, error.message) : undefined;
}
