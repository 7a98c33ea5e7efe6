// The Fetch API, and in addition the headers and the cached body that Hono keeps in its context.
import type { Context, Env } from "hono";
import type pg from "pg";
import { answerOf, changedSince, type Header, namesOf, override } from "../http/answer.ts";
import { tooLarge } from "../http/body.ts";
import { type Guard, type GuardInput, type GuardOptions, ordinaryGuard } from "../http/core.ts";
import { readRequest, toResponse } from "../http/fetch-api.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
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

export type Options<Db = pg.ClientBase, E extends Env = AnyEnv> = GuardOptions<Db> & {
  /** Names the authenticated user. */
  scope: (context: Context<E>) => string | Promise<string>;
};

/**
 * Makes a route safe to retry.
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
  return route(ordinaryGuard(options), handler, options);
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
  route(leasedGuard(options), handler, options);

function route<Subject, Db, E extends Env>(
  core: Guard<Subject>,
  handler: Handler<Subject, E>,
  options: Options<Db, E>,
): (context: Context<E>) => Promise<Response> {
  return async (context) => {
    const req = context.req.raw;
    const request = readRequest(req);
    const form = req.bodyUsed ? await cachedForm(context.req) : undefined;
    const before: Header[] = [...context.res.headers];
    const outcome = await core.answer({
      ...request,
      // On Node.js we can have the target as it was sent. The URL of a Request is normalized.
      target: (context.env as { incoming?: { url?: string } } | undefined)?.incoming?.url ?? request.target,
      header: (name) => form?.headers.get(name) ?? request.header(name),
      async readBody(limit) {
        // A validator may have read the body, and the handler may want to.
        const body = req.bodyUsed ? Buffer.from(await (form ?? context.req).arrayBuffer()) : await request.readBody(limit);
        if (body.length > limit) throw tooLarge(limit);
        if (!form) context.req.bodyCache.arrayBuffer ??= Promise.resolve(new Uint8Array(body).buffer) as never;
        return body;
      },
      scope: () => options.scope(context),
      handle: (subject, input) => handler(subject, { ...input, req, context }),
      async collect(returned) {
        const answer = await answerOf(returned);
        // context.json() copies the headers of middleware, which are not the handler's to store.
        const headers = override(changedSince(before, [...context.res.headers]), changedSince(before, answer.headers));
        return { ...answer, headers };
      },
    }).finally(() => restore(context.res.headers, before));

    // Hono would put the headers of the old response over those of the new one.
    context.res = undefined;
    return (context.res = toResponse(before, outcome));
  };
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
