import { parse as parseFields } from "node:querystring";
import type { Readable } from "node:stream";
import type { FastifyReply, FastifyRequest } from "fastify";
import type pg from "pg";
import { readBody } from "../http/body.ts";
import { type Guard, type GuardInput, type GuardOptions, ordinaryGuard, type Outcome } from "../http/core.ts";
import { HeldReply, sendOnFastify } from "../http/fastify-reply.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
import { Problem } from "../http/problem.ts";
import { isJson, mediaTypeOf, readJson } from "../http/stored-request.ts";

export type { LeaseSettings, RouteLease };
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

/**
 * Makes a route safe to retry. It returns the route's options, to which you can add your own.
 *
 * @example
 * app.post("/orders", { schema, ...guard(async (db, { json, scope, res }) => {
 *   return res.code(201).send(await createOrder(db, scope, json));
 * }, { pool, scope: (req) => req.user.id }) });
 */
export function guard<Db = pg.ClientBase>(handler: Handler<Db>, options: Options<Db>): Route {
  return route(ordinaryGuard(options), handler, options);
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
  route(leasedGuard(options), handler, options);

function route<Subject, Db>(core: Guard<Subject>, handler: Handler<Subject>, options: Options<Db>): Route {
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
          method: req.method,
          target: req.originalUrl,
          header: (name) => req.headers[name]?.toString(),
          readBody: () => body,
          validated: () => req.body,
          scope: () => options.scope(req, res),
          handle(subject, input) {
            held = new HeldReply(res);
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
