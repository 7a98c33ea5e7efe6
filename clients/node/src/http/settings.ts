// The options of a guarded route, in every framework.
import bytes from "bytes";
import type pg from "pg";
import type { Database } from "../database/connection.ts";
import { checkTransactionSettings, type TransactionSettings } from "../database/settings.ts";
import { checkNames, checkTimes } from "../options.ts";
import type { ReplayCache } from "./core.ts";
import type { FormatProblem } from "./problem.ts";

export type GuardOptions<Db> = Settings & (
  | { /** A pool of node-postgres. */ pool: pg.Pool; database?: never }
  | { /** In place of `pool`, the result of an adapter such as fromDrizzle(db). */ database: Database<Db>; pool?: never }
);

/** What became of a request. "rolled_back" stands for every other end that stored nothing. */
export type OutcomeName = "new" | "replay" | "in_progress" | "reused" | "rolled_back";

export interface Settings extends TransactionSettings {
  /** How long a key is kept, as a PostgreSQL interval. By default, the setting idempotency.ttl. */
  ttl?: string;
  /** How long a duplicate waits for the first attempt, as a PostgreSQL interval. By default it does not. */
  wait?: string;
  /** If false, a request without a key runs in a plain transaction. */
  required?: boolean;
  /** By default, "Idempotency-Key". */
  header?: string;
  /** A number of bytes, or a size such as the default, "100kb". */
  maxBody?: number | string;
  /** Gives refusals your API's error format. */
  formatProblem?: FormatProblem;
  /** Your API's page on idempotency keys. The guard's 400 and 422 link to it. */
  documentationUrl?: string;
  /** Gets the cause of each 500 and 503 that the guard sends. By default, console.error. */
  onError?: (error: unknown) => void;
  /** For metrics: called once for each request with a valid key. There is no status if the handler threw. */
  onOutcome?: (outcome: OutcomeName, request: { method: string; path: string; status?: number }) => unknown;
  cache?: ReplayCache;
}

const FUNCTIONS = ["scope", "formatProblem", "onError", "onOutcome"] as const;
const NAMES = [
  ...FUNCTIONS, "pool", "database", "ttl", "wait", "required", "header", "maxBody", "timeoutMs", "documentationUrl", "cache",
  "isolation", "otherConnections",
];

export function checkSettings(options: Settings & { scope: unknown }, moreNames: readonly string[]): void {
  if (typeof options?.scope !== "function") {
    throw new TypeError("the option scope is required: a function that names the authenticated user");
  }
  checkNames(options, [...NAMES, ...moreNames]);
  checkTimes(options);
  checkTransactionSettings(options);
  for (const name of FUNCTIONS) {
    if (options[name] && typeof options[name] !== "function") throw new TypeError(`${name} must be a function`);
  }
  const url: unknown = options.documentationUrl;
  if (url !== undefined && !(typeof url === "string" && /^[!-;=?-~]+$/.test(url))) {
    throw new TypeError("documentationUrl must be a string with a URL, percent-encoded");
  }
}

export function maxBodyOf({ maxBody }: Settings): number {
  const limit = bytes.parse(maxBody ?? "100kb") ?? NaN;
  if (!(limit >= 1)) throw new TypeError('maxBody must be a number of bytes, or a size such as "1mb"');
  return limit;
}
