// The options of the middleware and of a route's guard, in every framework.
import bytes from "bytes";
import type pg from "pg";
import type { Database } from "../database/connection.ts";
import { timeoutMs, type TransactionSettings } from "../database/settings.ts";
import type { LeaseSettings } from "../lease/options.ts";
import { ANY, FUNCTION, INTERVAL, must, required, type Rules } from "../options.ts";
import type { IsFinal } from "./answer.ts";
import type { ReplayCache } from "./exchange.ts";
import type { FormatProblem } from "./problem.ts";

type Ask<Args extends unknown[], T> = (...args: Args) => T | Promise<T>;
type Id = string | number | bigint | null | undefined;

/** `Args` are the framework's objects for a request. */
export type SharedOptions<Db, Args extends unknown[], Scope = unknown> = Settings & {
  /** Names the authenticated user. */
  scope: Ask<Args, Scope>;
  /** Gives the key in place of the header, such as a webhook's event id. It needs `ttl`. The body is then not compared. */
  key?: Ask<Args, Id>;
  /** Gives the JSON value to compare in place of the body. */
  request?: Ask<Args, unknown>;
} & (
  | { /** A pool of node-postgres. */ pool: pg.Pool; database?: never }
  | { /** In place of `pool`, the result of an adapter such as fromDrizzle(db). */ database: Database<Db>; pool?: never }
);

export type GuardOptions<Db, Args extends unknown[]> = SharedOptions<Db, Args, string> & TransactionSettings;

export type MiddlewareOptions<Args extends unknown[]> = SharedOptions<unknown, Args, Id> & Partial<Omit<LeaseSettings, "kind">> & {
  /** True lets a request pass untouched. */
  skip?: Ask<Args, boolean>;
};

/** What became of a request. "rolled_back" stands for every other end that stored nothing. */
export type OutcomeName = "new" | "replay" | "in_progress" | "reused" | "interrupted" | "rolled_back";

export interface Settings extends Pick<TransactionSettings, "timeoutMs"> {
  /** How long a key is kept, as a PostgreSQL interval. By default, the setting idempotency.ttl. */
  ttl?: string;
  /** How long a duplicate waits for the first attempt, as a PostgreSQL interval. By default it does not. */
  wait?: string;
  /** Whether a request without a key is refused. By default a route's guard does that, and the middleware does not. */
  required?: boolean;
  /** By default, "Idempotency-Key". */
  header?: string;
  /** A number of bytes, or a size such as "1mb". By default 100 kB for a route's guard, and 10 MB for the middleware. */
  maxBody?: number | string;
  /** False makes a response a "try again", as for a GraphQL error with the status 200. */
  isFinal?: IsFinal;
  /** Gives refusals your API's error format. */
  formatProblem?: FormatProblem;
  /** Your API's page on idempotency keys. The guard's 400 and 422 link to it. */
  documentationUrl?: string;
  /** Gets the cause of each 500 and 503 that the guard sends. By default, console.error. */
  onError?: (error: unknown) => void;
  /** For logs and metrics: called once for each request with a valid key. There is no status if the handler threw. */
  onOutcome?: (outcome: OutcomeName, request: { key: string; scope?: string; method: string; path: string; status?: number }) => unknown;
  cache?: ReplayCache;
}

export const HTTP_RULES: Rules = {
  scope: required(must("a function", (value) => typeof value === "function"), "a function that names the authenticated user"),
  key: FUNCTION, request: FUNCTION, isFinal: FUNCTION, formatProblem: FUNCTION, onError: FUNCTION, onOutcome: FUNCTION,
  pool: ANY, database: ANY, required: ANY, header: ANY, cache: ANY, ttl: INTERVAL, wait: INTERVAL, timeoutMs,
  maxBody: must('a number of bytes, or a size such as "1mb"', (size) => size === null || (bytes.parse(size as string) ?? 0) >= 1),
  documentationUrl: must("a string with a URL, percent-encoded", (url) => typeof url === "string" && /^[!-;=?-~]+$/.test(url)),
};
