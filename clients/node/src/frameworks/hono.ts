// The Fetch API, and in addition the headers and the cached body that Hono keeps in its context.
import type { Context, Env, MiddlewareHandler } from "hono";
import type pg from "pg";
import { answerOf, changedSince, type Header, namesOf, override } from "../http/answer.ts";
import { tooLarge } from "../http/body.ts";
import type { GuardInput, Incoming } from "../http/exchange.ts";
import { incomingOf, recorded, toResponse } from "../http/fetch-api.ts";
import { type Guard, ordinaryGuard } from "../http/guard.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
import { Middleware } from "../http/middleware.ts";
import type * as settings from "../http/settings.ts";
import { mediaTypeOf } from "../http/stored-request.ts";

export type { LeaseSettings, RouteLease };
export { Problem, problemResponse } from "../http/problem.ts";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the default of Hono's own Context
type AnyEnv = any;

export interface Input<E extends Env = AnyEnv> extends GuardInput {
  req: Request;
  context: Context<E>;
}

/** Does its work on `db`. */
export type Handler<Db = pg.ClientBase, E extends Env = AnyEnv> = (db: Db, input: Input<E>) => Response | Promise<Response>;

export type Options<Db = pg.ClientBase, E extends Env = AnyEnv> = settings.GuardOptions<Db, [context: Context<E>]>;
export type MiddlewareOptions<E extends Env = AnyEnv> = settings.MiddlewareOptions<[context: Context<E>]>;

/**
 * Makes every route after it safe to retry, and changes nothing that they commit.
 *
 * @example
 * app.use(authenticate, idempotency({ pool, scope: (c) => c.get("user") }));
 */
export function idempotency<E extends Env = AnyEnv>(options: MiddlewareOptions<E>): MiddlewareHandler<NoInfer<E>> {
  const core = new Middleware(options);
  return async (context, next) => {
    const admitted = core.mayCover(context.req.method, (name) => context.req.header(name)) && await core.admit(incomingFrom(context));
    if (!admitted) return next();
    const before: Header[] = [...context.res.headers];
    if (!("run" in admitted)) return respond(context, toResponse(before, admitted));
    try {
      await admitted.run(next);
      if (context.finalized) return respond(context, await recorded(admitted, before, context.res));
    } catch (error) {
      await admitted.end();
      throw error;
    }
    await admitted.end();
  };
}

/**
 * Makes a route safe to retry, by running its handler in the key's transaction.
 *
 * @example
 * app.post("/orders", authenticate, guard(async (db, { json, scope, context: c }) => {
 *   return c.json(await createOrder(db, scope, json), 201);
 * }, { pool, scope: (c) => c.get("user") }));
 */
export function guard<Db = pg.ClientBase, E extends Env = AnyEnv>(
  handler: Handler<Db, E>,
  options: Options<Db, E>,
): (context: Context<NoInfer<E>>) => Promise<Response> {
  return route(ordinaryGuard(options), handler);
}

/**
 * For a route that calls an outside service. The handler holds a lease, and no transaction, until it finishes.
 *
 * @example
 * app.post("/orders", authenticate, guard.leased(async (lease, { json, context: c }) => {
 *   const charge = await lease.step("charge", (idempotencyKey) => provider.charge(json, { idempotencyKey }));
 *   return lease.finish(async (db) => c.json(await createOrder(db, charge), 201));
 * }, { pool, scope, lease: "30 seconds" }));
 */
guard.leased = <Db = pg.ClientBase, E extends Env = AnyEnv>(
  handler: Handler<RouteLease<Db>, E>,
  options: Options<Db, E> & LeaseSettings,
): ((context: Context<NoInfer<E>>) => Promise<Response>) =>
  route(leasedGuard(options), handler);

function route<Subject, E extends Env>(core: Guard<Subject>, handler: Handler<Subject, E>): (context: Context<E>) => Promise<Response> {
  return async (context) => {
    const req = context.req.raw;
    const before: Header[] = [...context.res.headers];
    const outcome = await core.answer({
      ...incomingFrom(context),
      handle(subject, input) {
        if (!req.bodyUsed) context.req.bodyCache.arrayBuffer ??= Promise.resolve(new Uint8Array(input.body).buffer) as never;
        return handler(subject, { ...input, req, context });
      },
      async collect(returned) {
        const answer = await answerOf(returned, core.responseLimit);
        // context.json() copies the headers of middleware, which are not the handler's to store.
        const headers = override(changedSince(before, [...context.res.headers]), changedSince(before, answer.headers));
        return { ...answer, headers };
      },
    }).finally(() => restore(context.res.headers, before));
    return respond(context, toResponse(before, outcome));
  };
}

function incomingFrom(context: Context): Incoming {
  const request = incomingOf(context.req.raw, context);
  let form: Response | undefined;
  return {
    method: request.method,
    // On Node.js we can have the target as it was sent. The URL of a Request is normalized.
    target: (context.env as { incoming?: { url?: string } } | undefined)?.incoming?.url ?? request.target,
    header: (name) => form?.headers.get(name) ?? request.header(name),
    async readBody(limit, isCompared) {
      if (!context.req.raw.bodyUsed) return request.readBody(limit, isCompared);
      // A validator has read the body.
      form = await cachedForm(context.req);
      const body = Buffer.from(await (form ?? context.req).arrayBuffer());
      if (body.length > limit) throw tooLarge(limit);
      return body;
    },
    ask: (option) => option(context as never),
  };
}

function respond(context: Context, response: Response): Response {
  // Hono would put the headers of the old response over those of the new one.
  context.res = undefined;
  return (context.res = response);
}

/** Of a form that a middleware has parsed, Hono has only the fields, and would encode them anew each time. */
async function cachedForm(req: Context["req"]): Promise<Response | undefined> {
  if (Object.keys(req.bodyCache)[0] !== "formData") return undefined;
  const fields = await req.formData();
  const isMultipart = mediaTypeOf(req.header("content-type") ?? "") === "multipart/form-data";
  return new Response(isMultipart ? fields : new URLSearchParams([...fields] as [string, string][]));
}

function restore(headers: Headers, before: Header[]): void {
  for (const name of namesOf([...headers])) headers.delete(name);
  for (const [name, value] of before) headers.append(name, value);
}
