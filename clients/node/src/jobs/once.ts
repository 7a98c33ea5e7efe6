// Guards for work that has no HTTP request: queue consumers, jobs and calls of outside services.
import type pg from "pg";
import type { Row } from "../database/connection.ts";
import { TRANSACTION_RULES, type TransactionSettings } from "../database/settings.ts";
import { type Claim, idemBegin, idemFinish, idemOnce } from "../database/statements.ts";
import { DEFAULT_TIMEOUT_MS } from "../database/time-limit.ts";
import { transact, type Transaction } from "../database/transaction.ts";
import { insideTransaction, WITHOUT_LEASE } from "../database/work.ts";
import { type Source, toDatabase } from "../drivers/pg.ts";
import { InProgress, Interrupted } from "../errors.ts";
import { redirectOf } from "../http/redirect.ts";
import { begin, HeldLease } from "../lease/held.ts";
import { type Lease, runJob } from "../lease/job.ts";
import { type AsJson, fromJson, requestJson, wholeJson } from "../lease/json.ts";
import { LEASE_RULES, type LeaseSettings } from "../lease/options.ts";
import { ANY, checkOptions, checkText, INTERVAL, type Rules, warn } from "../options.ts";

/**
 * The options of `once`.
 *
 * @example
 * const options: OnceOptions = { scope: "order-queue", key: message.id, request: message.body };
 */
export interface OnceOptions extends TransactionSettings {
  key: string;
  /** Keeps these keys apart from those of other queues or users. */
  scope: string;
  /** JSON, which may hold a FormData, a File, a Map or a Set. The same key with another request throws KeyReused. */
  request?: unknown;
  /** A PostgreSQL interval. By default, the setting idempotency.ttl. */
  ttl?: string;
}

/**
 * The options of `leased`.
 *
 * @example
 * const options: LeaseOptions = { scope: "payouts", key: payout.id, request: payout, lease: "30 seconds" };
 */
export interface LeaseOptions extends OnceOptions, LeaseSettings {
  /** A PostgreSQL interval: how long to wait for another attempt before InProgress is thrown. */
  wait?: string;
}

interface Done<T> {
  result: AsJson<T>;
  replayed: boolean;
}

const ONCE_RULES = { key: checkText, scope: checkText, request: ANY, ttl: INTERVAL, ...TRANSACTION_RULES };
const USE_THE_ROUTE = "for a route that calls an outside service, use guard.leased in place of guard";

/**
 * Runs `work` in the transaction that spends the key. Returns false, without running it, for a repeat.
 *
 * @example
 * await once(pool, { scope: "order-queue", key: message.id }, (db) => db.query("INSERT INTO orders DEFAULT VALUES"));
 */
export async function once<Db = pg.ClientBase>(source: Source<Db>, options: OnceOptions, work: (db: Db) => unknown): Promise<boolean> {
  const statement = idemOnce(await claimOf(options));
  return transact(toDatabase(source), { ...options, holder: WITHOUT_LEASE }, async (transaction) => {
    if ((await transaction.begin(statement))?.first !== "true") return false;
    await workAndCommit(transaction, work, () => transaction.commit());
    return true;
  });
}

/**
 * Like `once`, but it stores what `work` returns as JSON, and gives that to every repeat.
 *
 * @example
 * const { result, replayed } = await once.withResult(pool, { scope: user.id, key }, (db) => createOrder(db));
 */
once.withResult = async function withResult<T, Db = pg.ClientBase>(
  source: Source<Db>,
  options: OnceOptions,
  work: (db: Db) => T | PromiseLike<T>,
): Promise<Done<T>> {
  const claim = await claimOf(options);
  const wait = `${Math.ceil(Math.min(options.timeoutMs ?? DEFAULT_TIMEOUT_MS, 2 ** 31 - 1))} ms`;
  return transact(toDatabase(source), { ...options, holder: WITHOUT_LEASE }, async (transaction) => {
    const row = (await transaction.begin(idemBegin({ ...claim, wait })))!;
    if (row.outcome !== "new") return resultOrRefusal<T>(row);
    if (row.attempt !== "1") throw new InProgress("the key's lease was abandoned");

    let response: string | null = null;
    await workAndCommit(transaction, work, (result) =>
      transaction.commit(idemFinish(claim, (response = wholeJson("the result", result)), {})));
    return { result: fromJson(response) as AsJson<T>, replayed: false };
  });
};

/** A redirect that is thrown, as in a Server Action of Next.js, is a success: it goes on after the commit. */
async function workAndCommit<Db>(
  transaction: Transaction<Db>,
  work: (db: Db) => unknown,
  commit: (result: unknown) => Promise<unknown>,
): Promise<void> {
  const redirects: unknown[] = [];
  await commit(await transaction.work(async (db) => {
    try {
      return await work(db);
    } catch (error) {
      if (!redirectOf(error)) throw error;
      return void redirects.push(error);
    }
  }, (result) => result));
  if (redirects.length > 0) throw redirects[0];
}

/**
 * Runs `work` under a lease, with no transaction open, and stores its result as JSON. A repeat gets
 * that result back. If `work` throws, the lease is released and the next attempt has its steps.
 *
 * @example
 * const { result } = await leased(pool, { scope: "payouts", key: payout.id, lease: "30 seconds" }, async (lease) => {
 *   const transfer = await lease.step("transfer", (idempotencyKey) => bank.transfer(payout, { idempotencyKey }));
 *   return lease.finish((db) => recordPayout(db, transfer));
 * });
 */
export async function leased<T, Db = pg.ClientBase>(
  source: Source<Db>,
  options: LeaseOptions,
  work: (lease: Lease<Db>) => T | PromiseLike<T>,
): Promise<Done<T>> {
  const claim = await claimOf(options, { ...LEASE_RULES, wait: INTERVAL });
  const { kind, wait } = options;
  const saved = kind === undefined ? {} : { kind, request: wholeJson("the request", options.request) ?? undefined };
  const database = toDatabase(source);

  const nested = insideTransaction();
  if (nested) warn(`leased was called inside a guarded transaction, which holds a connection meanwhile and does not undo it: ${USE_THE_ROUTE}`);
  const row = await begin(database, options, { ...claim, wait }, saved);
  if (row.outcome !== "new") return resultOrRefusal<T>(row, nested ? `, and it may be the guard around this call: ${USE_THE_ROUTE}` : "");
  const held = new HeldLease(database, options, { key: claim.key, scope: claim.scope }, row);
  return { result: await runJob(held, kind === undefined ? options.request : fromJson(saved.request), work, saved) as AsJson<T>, replayed: false };
}

/** For any outcome but "new". */
function resultOrRefusal<T>({ outcome, response }: Row, hint = ""): Done<T> {
  if (outcome === "replay") return { result: fromJson(response) as AsJson<T>, replayed: true };
  if (outcome === "interrupted") throw new Interrupted("an earlier attempt spent the key and left no result, so the work is not repeated");
  throw new InProgress(`another attempt holds the key${hint}`);
}

async function claimOf(options: OnceOptions, more: Rules = {}): Promise<Claim> {
  checkOptions(options, { ...ONCE_RULES, ...more });
  const { key, scope, request, ttl } = options;
  return { key, scope, request: await requestJson(request), ttl };
}
