// Finishes the keys whose clients never came back.
import type pg from "pg";
import type { Database } from "../database/connection.ts";
import type { Name } from "../database/statements.ts";
import { checkTransactionSettings, type TransactionSettings } from "../database/transaction.ts";
import { type Source, toDatabase } from "../drivers/pg.ts";
import { IdempotencyError, messageOf, sqlstate } from "../errors.ts";
import type { GuardInput } from "../http/core.ts";
import { resumeRoute, type RouteHandler } from "../http/leased-resume.ts";
import { checkNames, checkText, checkTimes } from "../options.ts";
import { HeldLease, runAlone } from "./held.ts";
import { type Lease, runJob } from "./job.ts";
import { fromJson } from "./json.ts";
import { checkLeaseSettings, LEASE_OPTIONS, type LeaseSettings, TRANSACTION_OPTIONS } from "./options.ts";
import { GRANT, idemRecover, listAbandoned } from "./statements.ts";

/**
 * The options of `completeAbandoned`.
 *
 * @example
 * const options: AbandonedOptions = { kind: "order", lease: "30 seconds", limit: 20 };
 */
export interface AbandonedOptions extends LeaseSettings, TransactionSettings {
  /** The option `kind` of the route or the job. Other keys are left alone. */
  kind: string;
  /** How many keys one call takes. By default, 100. */
  limit?: number;
}

type Counts = Record<"completed" | "failed", number>;

/**
 * Runs a route's handler, or a job's work, for each abandoned key of its kind, from the saved steps.
 * Any number of processes may call it at once. A key that fails goes to `onError`, and to the back.
 *
 * @example
 * setInterval(() => completeAbandoned(pool, { kind: "order", lease: "30 seconds" }, placeOrder).catch(console.error), 60_000);
 */
export function completeAbandoned<Db = pg.ClientBase>(
  source: Source<Db>, options: AbandonedOptions, handler: RouteHandler<Db>,
): Promise<Counts>;
export function completeAbandoned<Db = pg.ClientBase>(
  source: Source<Db>, options: AbandonedOptions, work: (lease: Lease<Db>) => unknown,
): Promise<Counts>;
export async function completeAbandoned<Db>(
  source: Source<Db>,
  options: AbandonedOptions,
  work: (lease: never, input: GuardInput) => unknown,
): Promise<Counts> {
  const { kind, limit = 100, onError = console.error } = options;
  checkNames(options, [...LEASE_OPTIONS, ...TRANSACTION_OPTIONS, "limit"]);
  checkTimes(options);
  checkTransactionSettings(options);
  checkLeaseSettings(options);
  checkText("kind", kind);
  if (!Number.isSafeInteger(limit) || limit < 1) throw new TypeError("limit must be a positive integer");

  const database = toDatabase(source);
  const counts = { completed: 0, failed: 0 };
  for (const name of await list(database, options, limit)) {
    try {
      if (await complete(database, options, name, work)) counts.completed++;
    } catch (cause) {
      counts.failed++;
      const key = `the key ${JSON.stringify(name.key)} of the scope ${JSON.stringify(name.scope)}`;
      onError(new IdempotencyError(`could not complete ${key}: ${messageOf(cause)}`, { cause }));
    }
  }
  return counts;
}

async function list<Db>(database: Database<Db>, options: AbandonedOptions, limit: number): Promise<Name[]> {
  const { names } = await runAlone(database, options, listAbandoned(options.kind, limit)).catch((cause) => {
    if (sqlstate(cause) !== "42501") throw cause;
    throw new IdempotencyError(`this role may not list abandoned keys: ${GRANT} TO it, and USAGE on the schema idempotency`, { cause });
  });
  return fromJson(names) as Name[];
}

/** Since the key was listed, it may have been taken, finished, or deleted and used for other work. */
async function complete<Db>(
  database: Database<Db>,
  options: AbandonedOptions,
  name: Name,
  work: (lease: never, input: GuardInput) => unknown,
): Promise<boolean> {
  const row = await runAlone(database, options, idemRecover(name, options.lease));
  if (row.outcome !== "new") return false;
  const held = new HeldLease(database, options, name, row);
  const { kind, http, request } = held.progress;
  try {
    if (kind !== options.kind) return false;
    held.renew();
    if (http) await resumeRoute(held, { ...options, route: work }, http, work as RouteHandler<Db>);
    else await runJob(held, options, fromJson(request), work as (lease: Lease<Db>) => unknown);
    return true;
  } finally {
    await held.release();
  }
}
