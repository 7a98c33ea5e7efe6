// A lease that this process owns. It borrows a connection only for the moment of each commit.
import { setTimeout as sleep } from "node:timers/promises";
import type { Database, Row } from "../database/connection.ts";
import type { TransactionOptions } from "../database/settings.ts";
import { type Claim, idemFinish, type Name, type Statement } from "../database/statements.ts";
import { installationIn, transact, type Transaction } from "../database/transaction.ts";
import { insideTransaction } from "../database/work.ts";
import { IdempotencyError, InvalidInput, LeaseLost, messageOf, TransactionMisuse } from "../errors.ts";
import { checkText } from "../options.ts";
import { fromJson, toJson, wholeJson } from "./json.ts";
import type { LeaseSettings } from "./options.ts";
import { type Progress, progressJson, readProgress, stepKey, type Work } from "./progress.ts";
import { DEFAULT_RENEW_FOR_MS, keepRenewing } from "./renewal.ts";
import { beginLease, idemCheckpoint, idemExtend, idemForget, idemRelease, idemSpend, type LeaseClaim } from "./statements.ts";

export type HeldOptions = LeaseSettings & TransactionOptions;

/** Each step writes all the results so far again. */
const MAX_STEPS = 100;

/** What a finish stores. */
export interface Result {
  response: string | null;
  status?: number;
  body?: Buffer;
}

export function runAlone<Db>(database: Database<Db>, { timeoutMs }: TransactionOptions, statement: Statement): Promise<Row> {
  return transact(database, { timeoutMs, mayUseSpare: true }, async (transaction) => (await transaction.alone(statement))!);
}

/**
 * Commits a lease if the key is free. `work` is stored with it if it has a kind. A duplicate waits here
 * and not in the database, where a few would hold the connections that the owner needs to finish.
 */
export async function begin<Db>(
  database: Database<Db>, options: HeldOptions, claim: LeaseClaim, work: Work, fingerprint?: () => Buffer | undefined,
): Promise<Row> {
  const first = work.kind === undefined ? null : progressJson({ ...work, steps: {} });
  const digest = installationIn(database)?.hasShortWay ? fingerprint?.() : undefined;
  const start = performance.now();
  for (let pauseMs = 10; ; pauseMs = Math.min(2 * pauseMs, 250)) {
    const row = await transact(database, { timeoutMs: options.timeoutMs, mayUseSpare: true }, async (transaction) =>
      (await transaction.alone(beginLease(claim, options.lease, first, transaction.hasShortWay ? digest : undefined)))!);
    const leftMs = start + Number(row.wait) - performance.now();
    if (row.outcome !== "in_progress" || leftMs <= 0) return row;
    await sleep(Math.min(pauseMs, leftMs));
  }
}

function checkStepName(name: string): void {
  checkText("step's name", name);
  if (name === "" || name.includes("\0")) throw new InvalidInput("a step's name must not be empty or have a NUL");
}

function inDoubt(cause: unknown): IdempotencyError {
  return new IdempotencyError(`a lease's writes lost their connection, and may have committed: ${messageOf(cause)}`, { cause });
}

export class HeldLease<Db> {
  readonly attempt: number;
  readonly lengthMs: number;
  readonly options: HeldOptions;
  progress: Progress;
  finished = false;
  spent = false;
  gaveStepKey = false;
  /** Whether this attempt has written to the key outside the application's transactions. */
  changed = false;
  /** What such a write waits for. */
  beforeChange?: () => Promise<void>;
  /** The last failure to commit each step, until that step succeeds. */
  readonly unsaved = new Map<string, unknown>();

  /** Private to JavaScript too, so that logging the lease does not show it. */
  readonly #token?: string;
  private readonly claim: Claim;
  private readonly begunWithKind: boolean;
  /** The steps that this attempt is running, or has done. */
  private readonly steps = new Map<string, "running" | "done">();
  private queue: Promise<unknown> = Promise.resolve();
  /** Set once a step's writes may have committed without our knowing. A later checkpoint would erase that step. */
  private doubt?: Error;
  /** The checkpoint to go back to, for as long as this attempt has only added the kind to it. */
  private withoutKind?: Progress;
  private writing = 0;
  private lost?: LeaseLost;
  private stopTimer?: () => void;
  private extending?: Promise<unknown>;
  /** Whether a transaction with writes has locked the key. */
  private locked = false;

  /** `row` is the answer "new". Without one, the request has no key, and only its writes are stored. */
  constructor(private readonly database: Database<Db>, options: HeldOptions, readonly name: Name, row: Row = {}) {
    const { lease, renewForMs, providerTtl, onError, timeoutMs, isolation, otherConnections, route } = options;
    this.options = { lease, renewForMs, providerTtl, onError, timeoutMs, isolation, otherConnections, route, holder: this };
    this.claim = { key: name.key, scope: name.scope, request: null, lease };
    this.attempt = Number(row.attempt ?? 1);
    this.progress = readProgress(row.checkpoint);
    this.lengthMs = Number(row.length);
    this.#token = row.token ?? undefined;
    this.begunWithKind = Boolean(row.saved);
  }

  /** Renews the lease while `code` runs, and releases it unless that has finished the key. */
  async during<T>(work: Work, code: () => Promise<T>): Promise<T> {
    try {
      const before = this.progress;
      // This offers the key to completeAbandoned, unless an earlier attempt has.
      if (work.kind !== undefined && before.kind === undefined) {
        if (this.begunWithKind) this.progress = { ...before, ...work };
        else await this.checkpoint((progress) => ({ ...progress, ...work }));
        this.withoutKind = before;
      }
      this.renew();
      return await code();
    } finally {
      await this.release();
    }
  }

  renew(): void {
    const { renewForMs = DEFAULT_RENEW_FOR_MS, onError = console.error } = this.options;
    const token = this.#token;
    if (this.stopTimer || token === undefined) return;
    this.stopTimer = keepRenewing(this.lengthMs, renewForMs, async () => {
      try {
        await this.inTurn(async () => this.finished || this.change(idemCheckpoint(this.claim, null, token)));
      } catch (error) {
        if (this.finished || this.lost) return;
        if (error instanceof LeaseLost) this.lose(error);
        else onError(error);
      }
    });
  }

  stopRenewing(): void {
    this.stopTimer?.();
  }

  /** A provider would replay an old charge for a new order, so the key must outlast the provider's memory of it. */
  async stepKey(name: string): Promise<string | undefined> {
    checkStepName(name);
    const token = this.#token;
    if (token === undefined) return undefined;
    // No retry reaches the code that runs after a stored response.
    if (this.finished && this.spent) return undefined;
    if (!this.extending && !this.finished && !this.lost) {
      if (this.locked) this.checkNotWriting("the first providerKey");
      this.gaveStepKey = true;
      this.withoutKind = undefined;
      this.extending = this.inTurn(() => this.change(idemExtend(this.claim, token, this.options.providerTtl ?? "60 days")));
      this.extending.catch(() => (this.extending = undefined));
    }
    await this.extending;
    return stepKey(this.name.scope, this.name.key, name);
  }

  /** For a transaction of the application's. */
  spending(): Statement {
    return idemSpend(this.claim, this.#token!, false);
  }

  /** `atOnce` is for the very commit that `beforeChange` would wait for. */
  async spend(atOnce = false): Promise<void> {
    if (this.#token === undefined || this.spent || this.finished) return;
    if (this.locked) this.checkNotWriting("spend");
    await this.change(idemSpend(this.claim, this.#token, true), atOnce);
    this.spent = true;
  }

  /** Frees the key for any request, unless it is spent or has a checkpoint. */
  async forget(): Promise<boolean> {
    const { forgotten } = await runAlone(this.database, this.options, idemForget(this.claim, this.#token!));
    if (forgotten === "true") this.end();
    return this.finished;
  }

  async step(name: string, call: (key: string) => unknown, writes?: (db: Db, result: never) => unknown): Promise<unknown> {
    checkStepName(name);
    const step = `the step ${JSON.stringify(name)}`;
    if (this.finished) throw new TransactionMisuse(`${step} came after the finish`);
    this.checkNotWriting(step);
    if (this.steps.has(name)) throw new TransactionMisuse(`${step} came twice in one attempt: give each call a name of its own`);
    if (!Object.hasOwn(this.progress.steps, name) && new Set([...Object.keys(this.progress.steps), ...this.steps.keys()]).size >= MAX_STEPS) {
      throw new InvalidInput(`${step} is past the limit of ${MAX_STEPS} steps for one key: give each part of the work a key of its own`);
    }
    this.withoutKind = undefined;

    this.steps.set(name, "running");
    try {
      if (!Object.hasOwn(this.progress.steps, name)) {
        if (this.lost) throw this.lost;
        const key = await this.stepKey(name) ?? stepKey(this.name.scope, this.name.key, name);
        await this.saveStep(name, `the result of ${step}`, await call(key), writes);
      }
    } catch (error) {
      this.steps.delete(name);
      throw error;
    }
    this.steps.set(name, "done");
    return fromJson(this.progress.steps[name]);
  }

  async save(checkpoint: unknown, writes?: (db: Db) => unknown): Promise<void> {
    const json = toJson(checkpoint);
    this.checkNotWriting("save");
    this.withoutKind = undefined;
    await this.checkpoint((progress) => (json === null ? progress : { ...progress, checkpoint: fromJson(json) }), writes);
  }

  /** Commits `writes` with the result that `complete` makes of them. Without a result, they roll back. */
  async finish<T>(
    writes: (db: Db) => T | PromiseLike<T>,
    complete: (value: T) => Result | undefined | Promise<Result | undefined>,
  ): Promise<Row | undefined> {
    this.checkNoStepRuns();
    const token = this.#token;
    // At these levels a renewal would collide with the finish. So none runs, and a lock keeps the key instead.
    const locks = token !== undefined && (this.options.isolation ?? "read committed") !== "read committed";
    const finish = (): Promise<Row | undefined> => this.transact(async (transaction) => {
      await transaction.begin(locks ? idemCheckpoint(this.claim, null, token) : undefined);
      const result = await this.whileWriting(transaction, locks, () => transaction.work(writes, complete));
      if (!result) return undefined;
      // Not sent with the COMMIT: only this call keeps a former owner's writes from committing.
      const finished = token ? await transaction.run(this.finishing(result)) : {};
      await transaction.commit();
      this.end();
      return finished;
    });
    return locks ? this.inTurn(finish) : finish();
  }

  /** A finish without writes. */
  async store(result: Result): Promise<Row> {
    this.checkNoStepRuns();
    const row = this.#token ? await runAlone(this.database, this.options, this.finishing(result)) : {};
    this.end();
    return row;
  }

  /** Lets the next attempt start at once. If this fails, the lease runs out by itself. */
  async release(): Promise<void> {
    const { withoutKind } = this;
    if (this.finished) return;
    this.lose(new LeaseLost("this attempt has ended"));
    if (this.#token === undefined) return;
    try {
      // Nothing is half done, and the client may have been refused, so no job may go on with its request.
      if (withoutKind) await this.checkpoint(() => withoutKind);
      await runAlone(this.database, this.options, idemRelease(this.claim, this.#token));
    } catch {
      // The error that led here matters more.
    }
  }

  private async saveStep(name: string, what: string, result: unknown, writes?: (db: Db, result: never) => unknown): Promise<void> {
    try {
      const json = wholeJson(what, result) ?? "null";
      await this.checkpoint(
        (progress) => ({ ...progress, steps: { ...progress.steps, [name]: json } }),
        writes && ((db) => writes(db, fromJson(json) as never)),
        what,
      );
      this.unsaved.delete(name);
    } catch (error) {
      this.unsaved.set(name, error);
      throw error;
    }
  }

  private checkpoint(change: (progress: Progress) => Progress, writes?: (db: Db) => unknown, step?: string): Promise<void> {
    const named = (cause: unknown): never => {
      throw step && cause instanceof InvalidInput ? new InvalidInput(`${step} cannot be stored: ${cause.message}`, { cause }) : cause;
    };
    return this.inTurn(async () => {
      if (this.doubt) throw this.doubt;
      const progress = change(this.progress);
      const json = progress === this.progress ? null : progressJson(progress);
      const statement = this.#token === undefined ? undefined : idemCheckpoint(this.claim, json, this.#token);
      await this.transact(async (transaction) => {
        if (!writes) return statement && transaction.alone(statement).catch(named);
        await transaction.begin(statement).catch(named);
        await this.whileWriting(transaction, true, () => transaction.work(writes, () => {}));
        return transaction.commit().catch((error) => {
          if (step && transaction.disconnected) this.doubt = inDoubt(error);
          throw error;
        });
      }, !writes);
      this.progress = progress;
    });
  }

  private async change(statement: Statement, atOnce = false): Promise<Row> {
    this.changed = true;
    if (!atOnce) await this.beforeChange?.();
    return runAlone(this.database, this.options, statement);
  }

  /** Each checkpoint replaces the last. And one that waited for another's lock would hold a connection meanwhile. */
  private inTurn<T>(write: () => Promise<T>): Promise<T> {
    const written = this.queue.then(write);
    this.queue = written.catch(() => {});
    return written;
  }

  /** The loss of a connection gets an error of ours, so that a handler cannot take it for a reason to decline. */
  private async transact<T>(body: (transaction: Transaction<Db>) => Promise<T>, mayUseSpare = false): Promise<T> {
    let begun: Transaction<Db> | undefined;
    try {
      return await transact(this.database, { ...this.options, mayUseSpare }, (transaction) => body((begun = transaction)));
    } catch (error) {
      throw begun?.disconnected && !(error instanceof IdempotencyError) ? inDoubt(error) : error;
    }
  }

  private finishing(result: Result): Statement {
    return idemFinish(this.claim, result.response, { ...result, token: this.#token });
  }

  private async whileWriting<T>(transaction: Transaction<Db>, locks: boolean, writes: () => Promise<T>): Promise<T> {
    this.writing++;
    if (locks) this.locked = true;
    try {
      return await writes();
    } catch (error) {
      if (!(error instanceof IdempotencyError)) await transaction.assertConnected();
      throw error;
    } finally {
      this.writing--;
      if (locks) this.locked = false;
    }
  }

  /** It would wait for the transaction that waits for it. */
  private checkNotWriting(what: string): void {
    if (this.writing > 0 && insideTransaction()) throw new TransactionMisuse(`${what} cannot run inside a lease's writes`);
  }

  private checkNoStepRuns(): void {
    this.checkNotWriting("the finish");
    for (const [name, state] of this.steps) {
      if (state === "running") throw new TransactionMisuse(`the step ${JSON.stringify(name)} is still running: await it`);
    }
  }

  private lose(error: LeaseLost): void {
    this.lost ??= error;
    this.stopRenewing();
  }

  private end(): void {
    this.finished = true;
    this.stopRenewing();
  }
}
