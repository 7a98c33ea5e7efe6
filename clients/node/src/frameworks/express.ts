import type express from "express";
import type pg from "pg";
import { problemAnswer } from "../http/answer.ts";
import type { GuardInput } from "../http/exchange.ts";
import { HeldExpressResponse } from "../http/express-response.ts";
import { type Guard, ordinaryGuard } from "../http/guard.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
import { Middleware } from "../http/middleware.ts";
import { incomingOf, pass } from "../http/node-middleware.ts";
import { mute, sendOnNode } from "../http/node-response.ts";
import { failure, type FormatProblem, Problem } from "../http/problem.ts";
import type * as settings from "../http/settings.ts";

export { keepBody } from "../http/kept-body.ts";
export type { LeaseSettings, RouteLease };
export { Problem, problemResponse } from "../http/problem.ts";

export interface Input extends GuardInput {
  req: express.Request;
  res: express.Response;
  /** Passing it an error is the same as throwing that error. */
  next: express.NextFunction;
}

/** Does its work on `db`. It returns a Response, or sends one through `res`. */
export type Handler<Db = pg.ClientBase> = (db: Db, input: Input) => unknown;

type Args = [req: express.Request, res: express.Response];
export type Options<Db = pg.ClientBase> = settings.GuardOptions<Db, Args>;
export type MiddlewareOptions = settings.MiddlewareOptions<Args>;

/**
 * Makes every route after it safe to retry, and changes nothing that they commit.
 *
 * @example
 * app.use(keepBody(), express.json(), authenticate, idempotency({ pool, scope: (req) => req.user?.id }));
 */
export function idempotency(options: MiddlewareOptions): express.RequestHandler {
  const core = new Middleware(options);
  return (req, res, next) => {
    if (!core.mayCover(req.method, (name) => req.headers[name])) return next();
    core.admit(incomingOf(req, res)).then((admitted) => {
      if (!admitted) next();
      else if ("run" in admitted) pass(admitted, req, res, res, next);
      else {
        req.resume();
        sendOnNode(res, admitted);
      }
    }).catch((error) => next(error || new Error("an option threw nothing")));
  };
}

/** The options of the guard that a request has passed, for sendProblem. */
const guarded = new WeakMap<express.Response, { formatProblem?: FormatProblem; onError?: (error: unknown) => void }>();

/**
 * Makes a route safe to retry, by running its handler in the key's transaction.
 *
 * @example
 * app.post("/orders", authenticate, guard(async (db, { json, scope }) => {
 *   return Response.json(await createOrder(db, scope, json), { status: 201 });
 * }, { pool, scope: (req, res) => res.locals.user }));
 */
export function guard<Db = pg.ClientBase>(handler: Handler<Db>, options: Options<Db>): express.RequestHandler {
  return route(ordinaryGuard(options), handler, options);
}

/**
 * For a route that calls an outside service. The handler holds a lease, and no transaction, until it finishes.
 *
 * @example
 * app.post("/orders", authenticate, guard.leased(async (lease, { json }) => {
 *   const charge = await lease.step("charge", (idempotencyKey) => provider.charge(json, { idempotencyKey }));
 *   return lease.finish(async (db) => Response.json(await createOrder(db, charge), { status: 201 }));
 * }, { pool, scope, lease: "30 seconds" }));
 */
guard.leased = <Db = pg.ClientBase>(handler: Handler<RouteLease<Db>>, options: Options<Db> & LeaseSettings): express.RequestHandler =>
  route(leasedGuard(options), handler, options);

function route<Subject, Db>(core: Guard<Subject>, handler: Handler<Subject>, options: Options<Db>): express.RequestHandler {
  return (req, res, next) => {
    let held: HeldExpressResponse | undefined;
    core.answer(Object.assign(incomingOf(req, res), {
      handle(subject: Subject, input: GuardInput) {
        req.body ??= input.json === undefined ? input.body : input.json;
        held = new HeldExpressResponse(req, res, core.responseLimit, core.log);
        return handler(subject, Object.assign(input, { req, res, next: held.next }));
      },
      collect: (returned: unknown) => held!.collect(returned),
    })).finally(() => req.resume()).then(
      (outcome) => {
        held?.restore();
        sendOnNode(res, outcome);
        // A handler that has run out of time may still be at work.
        if (held && outcome.status >= 500) mute(res);
        else if (held?.passedOn) next();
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

/**
 * An error handler that answers every error as a problem.
 *
 * @example
 * app.use(sendProblem); // after the routes
 */
export const sendProblem: express.ErrorRequestHandler = (error: unknown, _req, res, next) => {
  if (res.headersSent) return next(error);
  const { formatProblem, onError = console.error } = guarded.get(res) ?? {};
  let problem = error instanceof Problem ? error : expressRefusal(error as Error);
  if (!problem) {
    onError(error);
    problem = failure();
  }
  problemAnswer(problem, formatProblem).then((answer) => sendOnNode(res, answer)).catch(next);
};

/** A status alone proves nothing, because the errors of HTTP clients have one too. */
function expressRefusal(error: Error & { status?: number; expose?: boolean }): Problem | undefined {
  return error.status && (error.expose || error instanceof URIError) ? new Problem(error.status, error.message) : undefined;
}
