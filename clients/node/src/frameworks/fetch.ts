import type pg from "pg";
import { answerOf } from "../http/answer.ts";
import { type Guard, type GuardInput, type GuardOptions, ordinaryGuard } from "../http/core.ts";
import { readRequest, toResponse } from "../http/fetch-api.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";

export type { LeaseSettings, RouteLease };
export { Problem, problemResponse } from "../http/problem.ts";

export interface Input<Context = unknown> extends GuardInput {
  /** Its body has been read. */
  req: Request;
  /** The second argument of the guarded function, such as the `{ params }` of Next.js. */
  context: Context;
}

/** Does its work on `db`. */
export type Handler<Db = pg.ClientBase, Context = unknown> = (db: Db, input: Input<Context>) => Response | Promise<Response>;

export type Options<Db = pg.ClientBase, Context = unknown> = GuardOptions<Db> & {
  /** Names the authenticated user. */
  scope: (req: Request, context: Context) => string | Promise<string>;
};

type Route<Context> = (req: Request, ...context: undefined extends Context ? [context?: Context] : [context: Context]) => Promise<Response>;

/**
 * Returns a function from a Request to a Response, as Next.js and Bun take for a route.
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
  return route(ordinaryGuard(options), handler, options);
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
  route(leasedGuard(options), handler, options);

function route<Subject, Db, Context>(
  core: Guard<Subject>,
  handler: Handler<Subject, Context>,
  options: Options<Db, Context>,
): Route<Context> {
  return async (req, ...[context]) => toResponse([], await core.answer({
    ...readRequest(req),
    scope: () => options.scope(req, context as Context),
    handle: (subject, input) => handler(subject, { ...input, req, context: context as Context }),
    collect: answerOf,
  }));
}
