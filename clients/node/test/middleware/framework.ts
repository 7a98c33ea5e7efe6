// What each file in frameworks/ gives the service, and the options that they share.
import type { RequestListener } from "node:http";
import type { Options } from "idempotency-pg/fetch";
import type { Application } from "./application.ts";
import { type Orm, PATIENCE_MS } from "./orm.ts";

export interface Framework {
  mount(application: Application, source: Orm["source"]): RequestListener | Promise<RequestListener>;
  without?: Record<string, string>;
}

/** How an option reads the framework's request. */
interface Reading<Req> {
  user: (req: Req) => string | undefined;
  path: (req: Req) => string;
  json: (req: Req) => unknown;
}

export const mode = process.env.MIDDLEWARE!;

/** Only these modes parse a body before the middleware, since a parser would refuse some of the vectors. */
export const readsJson = mode === "webhook" || mode === "strict";

export function optionsOf<Req>(source: Orm["source"], { user, path, json }: Reading<Req>) {
  const member = (name: string) => async (req: Req) => ((await json(req)) as Record<string, string>)[name];
  const reporting: Pick<Options<unknown>, "isFinal" | "onOutcome"> = {
    isFinal: ({ body }) => !body.includes("errors"),
    onOutcome: (outcome, { key, scope, method, path: target, status }) => console.log("outcome", outcome, key, scope, method, target, String(status)),
  };
  return {
    ...source,
    scope: user,
    lease: "2 seconds",
    timeoutMs: PATIENCE_MS,
    ...mode === "on" && { ...reporting, skip: (req: Req) => path(req) === "/skipped" },
    ...mode === "webhook" && { key: member("id"), ttl: "30 days" },
    ...mode === "strict" && { required: true, request: member("amount"), ttl: "1 second" },
  };
}
