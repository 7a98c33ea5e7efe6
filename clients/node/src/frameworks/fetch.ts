import type pg from "pg";
import { answerOf, isResponse } from "../http/answer.ts";
import type { GuardInput } from "../http/exchange.ts";
import { incomingOf, recorded, toResponse } from "../http/fetch-api.ts";
import { type Guard, ordinaryGuard } from "../http/guard.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
import { Middleware } from "../http/middleware.ts";
import { redirectOf } from "../http/redirect.ts";
import type * as settings from "../http/settings.ts";

export type { LeaseSettings, RouteLease };
export { Problem, problemResponse } from "../http/problem.ts";

export interface Input<Context = unknown> extends GuardInput {
  req: Request;
  /** The second argument of the guarded function, such as the `{ params }` of Next.js. */
  context: Context;
}

/** Does its work on `db`. */
export type Handler<Db = pg.ClientBase, Context = unknown> = (db: Db, input: Input<Context>) => Response | Promise<Response>;

export type Options<Db = pg.ClientBase, Context = unknown> = settings.GuardOptions<Db, [req: Request, context: Context]>;
export type MiddlewareOptions<Context = unknown> = settings.MiddlewareOptions<[req: Request, context: Context]>;

type Route<Context> = (req: Request, ...context: undefined extends Context ? [context?: Context] : [context: Context]) => Promise<Response>;

/**
 * Makes a function from a Request to a Response safe to retry, and changes nothing that it commits.
 *
 * @example
 * export const POST = idempotency(createOrder, { pool, scope: (req) => userOf(req) });
 */
export function idempotency<Req extends Request, Rest extends unknown[]>(
  application: (req: Req, ...rest: Rest) => Response | Promise<Response>,
  options: MiddlewareOptions<Rest[0]>,
): (req: Req, ...rest: Rest) => Promise<Response> {
  const core = new Middleware(options);
  return async (req, ...rest) => {
    const admitted = core.mayCover(req.method, (name) => req.headers.get(name) ?? undefined) && await core.admit(incomingOf(req, rest[0]));
    if (!admitted) return application(req, ...rest);
    if (!("run" in admitted)) return toResponse([], admitted);
    try {
      const response = await admitted.run(() => application(req, ...rest));
      return isResponse(response) ? await recorded(admitted, [], response) : await admitted.end().then(() => response);
    } catch (error) {
      const redirect = await new Promise<Response | undefined>((resolve) => resolve(redirectOf(error))).catch(() => {});
      await admitted.end(redirect ? { status: redirect.status, headers: [...redirect.headers] } : undefined);
      throw error;
    }
  };
}

/**
 * Runs a handler in the key's transaction. It returns a function from a Request to a Response, as
 * Next.js and Bun take for a route.
 *
 * @example
 * export const POST = guard(async (db, { json, scope }) => {
 *   const order = await createOrder(db, scope, json);
 *   redirect(`/orders/${order.id}`);
 * }, { pool, scope: (req) => authenticate(req) });
 */
export function guard<Db = pg.ClientBase, Context = unknown>(
  handler: Handler<Db, Context>,
  options: Options<Db, Context>,
): Route<Context> {
  return route(ordinaryGuard(options), handler);
}

/**
 * For a route that calls an outside service. The handler holds a lease, and no transaction, until it finishes.
 *
 * @example
 * export const POST = guard.leased(async (lease, { json }) => {
 *   const charge = await lease.step("charge", (idempotencyKey) => provider.charge(json, { idempotencyKey }));
 *   return lease.finish(async (db) => Response.json(await createOrder(db, charge), { status: 201 }));
 * }, { pool, scope, lease: "30 seconds" });
 */
guard.leased = <Db = pg.ClientBase, Context = unknown>(
  handler: Handler<RouteLease<Db>, Context>,
  options: Options<Db, Context> & LeaseSettings,
): Route<Context> =>
  route(leasedGuard(options), handler);

function route<Subject, Context>(core: Guard<Subject>, handler: Handler<Subject, Context>): Route<Context> {
  return async (req, ...[context]) => toResponse([], await core.answer({
    ...incomingOf(req, context),
    handle: (subject, input) => handler(subject, { ...input, req, context: context as Context }),
    collect: (returned) => answerOf(returned, core.responseLimit),
  }));
}
