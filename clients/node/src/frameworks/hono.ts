// The Fetch API, and in addition the headers and the cached body that Hono keeps in its context.
import type { Context, Env } from "hono";
import type pg from "pg";
import { answerOf, changedSince, type Header, namesOf, override } from "../http/answer.ts";
import { tooLarge } from "../http/body.ts";
import { type GuardInput, type GuardOptions, ordinaryGuard } from "../http/core.ts";
import { readRequest, toResponse } from "../http/fetch-api.ts";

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

/** Use it as `app.post(path, guard(handler, options))`. */
export function guard<Db = pg.ClientBase, E extends Env = AnyEnv>(
  handler: Handler<Db, E>,
  options: Options<Db, E>,
): (context: Context<NoInfer<E>>) => Promise<Response> {
  const core = ordinaryGuard(options);
  return async (context) => {
    const req = context.req.raw;
    const request = readRequest(req);
    const before: Header[] = [...context.res.headers];
    const outcome = await core.answer({
      ...request,
      // On Node.js we can have the target as it was sent. The URL of a Request is normalized.
      target: (context.env as { incoming?: { url?: string } } | undefined)?.incoming?.url ?? request.target,
      async readBody(limit) {
        // A validator may have read the body, and the handler may want to.
        const body = req.bodyUsed ? Buffer.from(await context.req.arrayBuffer()) : await request.readBody(limit);
        if (body.length > limit) throw tooLarge(limit);
        context.req.bodyCache.arrayBuffer ??= Promise.resolve(new Uint8Array(body).buffer) as never;
        return body;
      },
      scope: () => options.scope(context),
      handle: (db, input) => handler(db, { ...input, req, context }),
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

function restore(headers: Headers, before: Header[]): void {
  for (const name of namesOf([...headers])) headers.delete(name);
  for (const [name, value] of before) headers.append(name, value);
}
