import type { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import type { FastifyReply, FastifyRequest } from "fastify";
import type pg from "pg";
import { TransactionMisuse } from "../errors.ts";
import { type Answer, isResponse, problemAnswer } from "../http/answer.ts";
import { readBody } from "../http/body.ts";
import { type GuardInput, type GuardOptions, type Outcome, ordinaryGuard } from "../http/core.ts";
import { type HeaderStore, HeldResponse, patch, setHeaders } from "../http/held-response.ts";
import { Problem } from "../http/problem.ts";
import { isJson, mediaTypeOf, readJson } from "../http/stored-request.ts";

export { Problem, problemResponse } from "../http/problem.ts";

export interface Input extends GuardInput {
  req: FastifyRequest;
  res: FastifyReply;
}

/** Does its work on `db`. It returns a Response or a payload, or sends one through `res`. */
export type Handler<Db = pg.ClientBase> = (db: Db, input: Input) => unknown;

export type Options<Db = pg.ClientBase> = GuardOptions<Db> & {
  /** Names the authenticated user. */
  scope: (req: FastifyRequest, res: FastifyReply) => string | Promise<string>;
};

export interface Route {
  preParsing: (req: FastifyRequest, res: FastifyReply, payload: Readable) => Promise<void>;
  preValidation: (req: FastifyRequest, res: FastifyReply) => Promise<void>;
  handler: (req: FastifyRequest, res: FastifyReply) => Promise<unknown>;
}

const NO_BODY = { "content-type": undefined, "content-length": undefined, "transfer-encoding": undefined };

/** Use it as `app.post(path, guard(handler, options))`, or spread it among the route's other options. */
export function guard<Db = pg.ClientBase>(handler: Handler<Db>, options: Options<Db>): Route {
  const core = ordinaryGuard(options);
  const bodies = new WeakMap<FastifyRequest, { body: Promise<Buffer>; headers: FastifyRequest["headers"] }>();

  function bodyOf(req: FastifyRequest): Promise<Buffer> {
    const read = bodies.get(req);
    if (!read) throw new Error("the route has replaced the guard's preParsing hook");
    req.headers = read.headers;
    return read.body;
  }

  return {
    // Fastify's parsers would round numbers and refuse most media types, so they are shown no body.
    async preParsing(req, _res, payload) {
      const { headers } = req;
      const body = readBody(payload, headers["content-encoding"], core.maxBody);
      bodies.set(req, { body, headers });
      req.headers = { ...headers, ...NO_BODY };
      await body.catch(() => {});
    },

    // Gives the route's schema and later hooks a JSON body to look at.
    async preValidation(req, res) {
      try {
        const body = await bodyOf(req);
        const contentType = req.headers["content-type"] ?? "";
        if (body.length > 0 && isJson(mediaTypeOf(contentType))) req.body = readJson(contentType, body).json;
      } catch (error) {
        if (!(error instanceof Problem)) throw error;
        await send(res, await problemAnswer(error, options.formatProblem));
      }
    },

    async handler(req, res) {
      const body = bodyOf(req);
      let held: HeldReply | undefined;
      let outcome: Outcome;
      try {
        outcome = await core.answer({
          method: req.method,
          target: req.originalUrl,
          header: (name) => req.headers[name]?.toString(),
          readBody: () => body,
          scope: () => options.scope(req, res),
          async handle(db, input) {
            held = new HeldReply(res);
            const returned = await handler(db, { ...input, req, res });
            // In Fastify, sending or returning an error is a way to throw it.
            const payload = held.sent ? await held.sending : returned;
            if (payload instanceof Error) throw payload;
            return returned;
          },
          collect: (returned) => held!.collect(returned),
        });
      } finally {
        held?.restore();
      }
      return send(res, outcome);
    },
  };
}

function send(reply: FastifyReply, outcome: Outcome): FastifyReply {
  setHeaders(headerStore(reply), outcome);
  return reply.code(outcome.status).send(outcome.body.length > 0 ? outcome.body : undefined);
}

function headerStore(reply: FastifyReply): HeaderStore {
  return {
    getHeaders: () => reply.getHeaders(),
    removeHeader: (name) => reply.removeHeader(name),
    setHeader(name, value) {
      // Fastify would add cookies to the old ones, and Node stops sending a Date that was once removed.
      if (name === "set-cookie") reply.removeHeader(name);
      reply.header(name, value);
    },
  };
}

/** Takes the payload of reply.send before the onSend hooks, which run when the answer is really sent. */
class HeldReply {
  private readonly raw: HeldResponse;
  private readonly unpatch: () => void;
  readonly sending: Promise<unknown>;
  sent = false;

  constructor(private readonly reply: FastifyReply) {
    this.raw = new HeldResponse(reply.raw, headerStore(reply));
    let resolve: (payload: unknown) => void;
    this.sending = new Promise((given) => (resolve = given));
    this.unpatch = patch(reply, {
      send: (payload: unknown) => {
        this.sent = true;
        resolve(payload);
        return reply;
      },
      hijack: () => reply,
      // Awaiting the reply would wait for the commit, which waits for the handler.
      then: undefined,
    });
  }

  async collect(returned: unknown): Promise<Answer> {
    if (returned !== undefined && returned !== this.reply) {
      if (this.sent) throw new TransactionMisuse("the handler both sent a response and returned one");
      return this.answerWith(returned);
    }
    return Promise.race([this.sending.then((payload) => this.answerWith(payload)), this.raw.whenSent()]);
  }

  restore(): void {
    this.unpatch();
    this.raw.restore();
  }

  private async answerWith(payload: unknown): Promise<Answer> {
    if (isResponse(payload)) return this.raw.collect(payload);
    if (payload instanceof Error) throw payload;
    const [type, content] = await this.serialize(payload);
    if (type && !this.reply.hasHeader("content-type")) this.reply.header("content-type", type);
    this.reply.raw.end(content);
    return this.raw.whenSent();
  }

  private async serialize(payload: unknown): Promise<[type?: string, content?: string | Uint8Array]> {
    if (payload === undefined) return [];
    if (typeof payload === "string") return ["text/plain; charset=utf-8", payload];
    if (payload instanceof Uint8Array) return ["application/octet-stream", payload];
    if (Symbol.asyncIterator in Object(payload)) return ["application/octet-stream", await buffer(payload as Readable)];
    return ["application/json; charset=utf-8", this.reply.serialize(payload) as string];
  }
}
