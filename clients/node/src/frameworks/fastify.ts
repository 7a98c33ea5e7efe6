import { parse as parseFields } from "node:querystring";
import type { Readable } from "node:stream";
import type { FastifyReply, FastifyRequest } from "fastify";
import type pg from "pg";
import { readBody } from "../http/body.ts";
import type { GuardInput, Outcome } from "../http/exchange.ts";
import { headerStore, HeldReply, sendOnFastify, sendPastHooks } from "../http/fastify-reply.ts";
import { type Guard, ordinaryGuard } from "../http/guard.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
import { Middleware } from "../http/middleware.ts";
import { incomingOf, pass } from "../http/node-middleware.ts";
import { Problem } from "../http/problem.ts";
import type * as settings from "../http/settings.ts";
import { isJson, mediaTypeOf, readJson } from "../http/stored-request.ts";

export { keepBody } from "../http/kept-body.ts";
export type { LeaseSettings, RouteLease };
export { Problem, problemResponse } from "../http/problem.ts";

export interface Input extends GuardInput {
  req: FastifyRequest;
  res: FastifyReply;
}

/** Does its work on `db`. It returns a Response or a payload, or sends one through `res`. */
export type Handler<Db = pg.ClientBase> = (db: Db, input: Input) => unknown;

type Args = [req: FastifyRequest, res: FastifyReply];
export type Options<Db = pg.ClientBase> = settings.GuardOptions<Db, Args>;
export type MiddlewareOptions = settings.MiddlewareOptions<Args>;

export interface Route {
  preParsing: (req: FastifyRequest, res: FastifyReply, payload: Readable) => Promise<void>;
  preValidation: (req: FastifyRequest, res: FastifyReply) => Promise<void>;
  handler: (req: FastifyRequest, res: FastifyReply) => Promise<unknown>;
}

const NO_BODY = { "content-type": undefined, "content-length": undefined, "transfer-encoding": undefined };

/** The requests whose route has a guard of its own. */
const bodies = new WeakMap<FastifyRequest, { body: Promise<Buffer>; headers: FastifyRequest["headers"] }>();

/**
 * A preHandler hook that makes every route safe to retry, and changes nothing that they commit.
 *
 * @example
 * app.addHook("onRequest", keepBody()).addHook("preHandler", idempotency({ pool, scope: (req) => req.user?.id }));
 */
export function idempotency(options: MiddlewareOptions): (req: FastifyRequest, res: FastifyReply, done: (error?: Error) => void) => void {
  const core = new Middleware(options);
  return (req, res, done) => {
    if (!core.mayCover(req.method, (name) => req.headers[name]) || bodies.has(req)) return done();
    core.admit(incomingOf(req, res)).then((admitted) => {
      if (!admitted) done();
      else if ("run" in admitted) pass(admitted, req.raw, res.raw, headerStore(res), done);
      else {
        req.raw.resume();
        sendPastHooks(res, admitted);
      }
    }).catch((error?: Error) => done(error ?? new Error("an option threw nothing")));
  };
}

/**
 * Makes a route safe to retry, by running its handler in the key's transaction. It returns
 * the route's options, to which you can add your own.
 *
 * @example
 * app.post("/orders", { schema, ...guard(async (db, { json, scope, res }) => {
 *   return res.code(201).send(await createOrder(db, scope, json));
 * }, { pool, scope: (req) => req.user.id }) });
 */
export function guard<Db = pg.ClientBase>(handler: Handler<Db>, options: Options<Db>): Route {
  return route(ordinaryGuard(options), handler);
}

/**
 * For a route that calls an outside service. The handler holds a lease, and no transaction, until it finishes.
 *
 * @example
 * app.post("/orders", guard.leased(async (lease, { json, res }) => {
 *   const charge = await lease.step("charge", (idempotencyKey) => provider.charge(json, { idempotencyKey }));
 *   return lease.finish(async (db) => res.code(201).send(await createOrder(db, charge)));
 * }, { pool, scope, lease: "30 seconds" }));
 */
guard.leased = <Db = pg.ClientBase>(handler: Handler<RouteLease<Db>>, options: Options<Db> & LeaseSettings): Route =>
  route(leasedGuard(options), handler);

function route<Subject>(core: Guard<Subject>, handler: Handler<Subject>): Route {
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

    // Gives the route's schema and later hooks the JSON or the form to look at.
    async preValidation(req, res) {
      try {
        const body = await bodyOf(req);
        const contentType = req.headers["content-type"] ?? "";
        const type = body.length > 0 && mediaTypeOf(contentType);
        if (isJson(type)) req.body = readJson(contentType, body).json;
        if (type === "application/x-www-form-urlencoded") req.body = parseFields(body.toString(), "&", "=", { maxKeys: 0 });
      } catch (error) {
        if (!(error instanceof Problem)) throw error;
        await sendOnFastify(res, await core.refuse(error));
      }
    },

    async handler(req, res) {
      const body = bodyOf(req);
      let held: HeldReply | undefined;
      let outcome: Outcome;
      try {
        outcome = await core.answer({
          ...incomingOf(req, res),
          readBody: () => body,
          validated: () => req.body,
          handle(subject, input) {
            held = new HeldReply(res, core.responseLimit);
            return handler(subject, { ...input, req, res });
          },
          collect: (returned) => held!.collect(returned),
        });
      } finally {
        held?.restore();
      }
      return sendOnFastify(res, outcome);
    },
  };
}
