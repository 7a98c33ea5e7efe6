// Finishes the keys whose clients never came back.
import type pg from "pg";
import type { Database } from "../database/connection.ts";
import { TRANSACTION_RULES, type TransactionSettings } from "../database/settings.ts";
import type { Name } from "../database/statements.ts";
import { transact } from "../database/transaction.ts";
import { type Source, toDatabase } from "../drivers/pg.ts";
import { IdempotencyError, messageOf, sqlstate } from "../errors.ts";
import type { IsFinal } from "../http/answer.ts";
import type { GuardInput } from "../http/exchange.ts";
import { resumeRoute, type RouteHandler } from "../http/leased-resume.ts";
import { checkOptions, checkText, FUNCTION, INTERVAL, must } from "../options.ts";
import { HeldLease, runAlone } from "../lease/held.ts";
import { type Lease, runJob } from "../lease/job.ts";
import { fromJson } from "../lease/json.ts";
import { LEASE_RULES, type LeaseSettings } from "../lease/options.ts";
import { GRANT, idemCheckpoint, idemLookup, idemRecover, listAbandoned } from "../lease/statements.ts";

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
  /** A PostgreSQL interval. A key that was begun longer ago is left alone, since the provider may have forgotten it. By default, 23 hours. */
  maxAge?: string;
  /** The option of the route. */
  isFinal?: IsFinal;
}

const COUNT = must("a positive integer", (value) => Number.isSafeInteger(value) && (value as number) > 0);
const RULES = { ...LEASE_RULES, ...TRANSACTION_RULES, kind: checkText, limit: COUNT, maxAge: INTERVAL, isFinal: FUNCTION };

type Resume = (lease: never, input: GuardInput) => unknown;
type Counts = Record<"completed" | "failed" | "overdue", number>;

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
export async function completeAbandoned<Db>(source: Source<Db>, options: AbandonedOptions, work: Resume): Promise<Counts> {
  checkOptions(options, RULES);
  const { kind, limit = 100, maxAge = "23 hours", onError = console.error } = options;
  const database = toDatabase(source);
  const { names, examples, overdue } = await runAlone(database, options, listAbandoned(kind, limit, maxAge)).catch((cause) => {
    if (sqlstate(cause) !== "42501") throw cause;
    throw new IdempotencyError(`this role may not list abandoned keys: ${GRANT} TO it, and USAGE on the schema idempotency`, { cause });
  });
  const counts = { completed: 0, failed: 0, overdue: Number(overdue) };
  if (counts.overdue > 0) {
    onError(new IdempotencyError(`${overdue} abandoned keys are older than maxAge, so ask the provider what became of them. ` +
      `Among them: ${(fromJson(examples) as Name[]).map(inWords).join(", ")}`));
  }
  for (const name of fromJson(names) as Name[]) {
    try {
      if (await complete(database, options, name, work)) counts.completed++;
    } catch (cause) {
      counts.failed++;
      onError(new IdempotencyError(`could not complete ${inWords(name)}: ${messageOf(cause)}`, { cause }));
    }
  }
  return counts;
}

function inWords({ key, scope }: Name): string {
  return `the key ${JSON.stringify(key)} of the scope ${JSON.stringify(scope)}`;
}

/** Since the key was listed, it may have been taken, spent, finished, or deleted and used for other work. */
async function complete<Db>(database: Database<Db>, options: AbandonedOptions, name: Name, work: Resume): Promise<boolean> {
  const { lease, timeoutMs } = options;
  const row = await transact(database, { timeoutMs, isolation: "read committed", mayUseSpare: true }, async (transaction) => {
    const recovered = (await transaction.begin(idemRecover(name, lease)))!;
    if (recovered.outcome !== "new" || (await transaction.run(idemLookup(name)))!.outcome === "interrupted") return undefined;
    await transaction.commit(idemCheckpoint({ ...name, lease }, null, recovered.token!));
    return recovered;
  });
  if (!row) return false;
  const held = new HeldLease(database, { ...options, route: work }, name, row);
  const { kind, http, request } = held.progress;
  if (kind !== options.kind) {
    await held.release();
    return false;
  }
  if (http) await resumeRoute(held, options.isFinal, http, work as RouteHandler<Db>);
  else await runJob(held, fromJson(request), work as (lease: Lease<Db>) => unknown);
  return true;
}
