// Runs the queries of the application's connections on the key's one connection.
//
// Statements go one at a time. A transaction of the application's becomes a savepoint, and since
// savepoints are a stack, those transactions take turns. A single statement from elsewhere may run
// inside one, because its caller may be that transaction's own code, but a rollback must then not
// undo it in silence.
import { setImmediate } from "node:timers/promises";
import type pg from "pg";
import { type Isolation, ISOLATION_LEVELS } from "../database/connection.ts";
import type { KeyTransaction, Work } from "../database/context.ts";
import { settingChanges, writeIn } from "../database/sql-effects.ts";
import { type Call, emptyResult } from "../drivers/pg-call.ts";
import { TransactionMisuse } from "../errors.ts";
import { type Control, controlIn } from "./control.ts";
import { warnOfPrismaBatches } from "./prisma.ts";
import { readSettings, type Settings } from "./session.ts";

/** A connection of the application's. */
export interface Sender {
  /** Where it has begun a transaction and not yet ended it. */
  begunIn?: JoinedTransaction;
  types: pg.CustomTypesConfig;
  settings(): Promise<Settings>;
}

interface Savepoint {
  sender: Sender;
  /** A write from elsewhere that has run inside it. */
  foreignWrite?: string;
  /** It relies on a lock, which on one connection keeps nobody out. */
  locks?: boolean;
  /** It has settings of its own, such as a tenant, which must reach no other statement. */
  private?: boolean;
}

/** For how many more calls a response waits, if the handler has not awaited them. */
const UNAWAITED_CALLS = 100;
const NAME = "idempotency_joined";
const LOCKS = /\bFOR\s+(?:NO\s+KEY\s+|KEY\s+)?(?:UPDATE|SHARE)\b|\bpg_(?:try_)?advisory|^\s*LOCK\b/i;
/** A query that is there to call a function, which may well write. */
const CALLS_FUNCTION = /^\s*(?:DO\b|SELECT\s+(?:\*\s+FROM\s+)?(?!(?:count|sum|min|max|avg|exists|coalesce|now|distinct)\b)[\w."]+(?=\s*\())/i;

const signature = (settings: Settings): string => JSON.stringify([...settings]);

export class JoinedTransaction {
  private savepoint?: Savepoint;
  private queue: Promise<unknown> = Promise.resolve();
  /** For each sender that has calls under way, the last of them. */
  private readonly lastCalls = new Map<Sender, Promise<void>>();
  /** Those whose savepoint could not be made or ended. The key's transaction can then only roll back. */
  private readonly failed = new Set<Sender>();
  private draining = false;
  private calls = 0;
  private waiters: (() => void)[] = [];
  /** The values that the key's connection had for each setting that we, or a savepoint, have changed. */
  private readonly original = new Map<string, string | null>();
  /** The signature of the settings that are in force, if they are known. */
  private inForce?: string = signature(new Map());

  private constructor(private readonly work: Work, private readonly key: KeyTransaction, readonly client: pg.ClientBase) {
    key.gate.onStatement = (sql) => this.noteForeign(sql);
    void key.committed.then(() => this.wake());
  }

  static of(work: Work | undefined): JoinedTransaction | undefined {
    const key = work?.transaction;
    return key?.client && ((key.joined ??= new JoinedTransaction(work!, key, key.client)) as JoinedTransaction);
  }

  get blocked(): boolean {
    return this.savepoint !== undefined && this.waiters.length > 0;
  }

  /** An ORM's save that is not awaited is a chain of queries. It would be lost in a crash if it outlived the commit. */
  async drain(): Promise<void> {
    const idle = (): boolean => this.lastCalls.size === 0 && !this.savepoint;
    const limit = this.calls + UNAWAITED_CALLS;
    do {
      await this.until(() => idle() || this.calls >= limit);
      await setImmediate();
    } while (this.work.running && !idle() && this.calls < limit);
    this.draining = true;
    await this.until(idle);
  }

  /**
   * A query that comes too late waits for the outcome. After a commit no retry will repeat it, so it
   * goes to `elsewhere`. After a rollback it is refused.
   */
  async query(sender: Sender, call: Call, elsewhere: () => unknown): Promise<unknown> {
    const control = controlIn(call.text);
    if (!control) warnOfPrismaBatches(this.work, call);
    if (!this.work.running || (this.draining && !this.savepoint && !this.lastCalls.has(sender))) {
      if (await this.key.committed) {
        this.work.onOtherConnection(call.text);
        return elsewhere();
      }
      if (control?.command === "COMMIT" || control?.command === "ROLLBACK") sender.begunIn = undefined;
      if (control?.command === "ROLLBACK") return emptyResult("ROLLBACK");
      throw tooLate();
    }
    this.calls++;
    return this.inOrder(sender, () => (control ? this.control(sender, control, call) : this.statement(sender, call)));
  }

  /** Rolls back the sender's transaction, if it has one, as the end of a real connection would. */
  abandon(sender: Sender): void {
    this.inOrder(sender, async () => this.holds(sender) && this.end(sender, "ROLLBACK")).catch(() => {});
  }

  /** A connection answers in the order of its calls, even to a caller that does not await each. */
  private inOrder(sender: Sender, step: () => Promise<unknown>): Promise<unknown> {
    const result = (this.lastCalls.get(sender) ?? Promise.resolve()).then(step);
    const settled: Promise<void> = result.catch(() => {}).then(() => {
      if (this.lastCalls.get(sender) === settled) this.lastCalls.delete(sender);
      this.wake();
    });
    this.lastCalls.set(sender, settled);
    return result;
  }

  private holds(sender: Sender): boolean {
    return this.savepoint?.sender === sender;
  }

  private async control(sender: Sender, { command, isolation, readOnly }: Control, call: Call): Promise<unknown> {
    if (command === "ROLLBACK" && (this.key.gate.misuse || this.failed.has(sender))) {
      // An ORM answers any failure with a ROLLBACK, which must not hide that failure behind another.
      this.leave(sender);
    } else if (command !== "BEGIN" && !this.holds(sender)) {
      return this.statement(sender, call);
    } else if (command === "COMMIT" || command === "ROLLBACK") {
      await this.end(sender, command);
    } else {
      if (!this.holds(sender)) await this.begin(sender);
      await this.inTurn(async () => {
        if (isolation) await this.requireIsolation(isolation, sender);
        if (!readOnly) return;
        this.savepoint!.private = true;
        await this.send("SET TRANSACTION READ ONLY");
      });
    }
    return emptyResult(command);
  }

  private async begin(sender: Sender): Promise<void> {
    const settings = await sender.settings();
    do await this.until(() => !this.savepoint);
    while (this.savepoint && this.work.running);
    const savepoint: Savepoint = { sender };
    this.savepoint = savepoint;
    sender.begunIn = this;
    try {
      await this.inTurn(async () => {
        await this.adopt(settings);
        // What was sent before this point is not inside it.
        savepoint.foreignWrite = undefined;
        await this.send(`SAVEPOINT ${NAME}`);
      });
    } catch (error) {
      this.failed.add(sender);
      this.leave(sender);
      throw error;
    }
  }

  private async end(sender: Sender, command: "COMMIT" | "ROLLBACK"): Promise<void> {
    const { savepoint } = this;
    try {
      await this.inTurn(async () => {
        // PostgreSQL would keep a SET LOCAL past the savepoint. The next statement takes it back.
        if (savepoint?.private) this.inForce = undefined;
        if (command === "COMMIT") return this.send(`RELEASE ${NAME}`);
        await this.send(`ROLLBACK TO ${NAME}`);
        if (savepoint?.foreignWrite) {
          throw (this.key.gate.misuse ??= new TransactionMisuse(`the rollback of a transaction in the guarded work would also undo ` +
            `"${savepoint.foreignWrite}", which ran beside it: await the one before the other, or wrap that write in apart()`));
        }
        return this.send(`RELEASE ${NAME}`);
      });
    } catch (error) {
      this.failed.add(sender);
      throw error;
    } finally {
      this.leave(sender);
    }
  }

  private leave(sender: Sender): void {
    sender.begunIn = undefined;
    if (this.holds(sender)) this.savepoint = undefined;
    this.wake();
  }

  private async statement(sender: Sender, call: Call): Promise<unknown> {
    const settings = await sender.settings();
    for (;;) {
      await this.until(() => this.mayRun(sender, settings, call));
      // The statements ahead in the queue may have changed that.
      const sent = await this.inTurn(async () => this.mayRun(sender, settings, call) && { result: await this.run(sender, settings, call) });
      if (sent) return sent.result;
      this.assertRunning();
    }
  }

  private mayRun(sender: Sender, settings: Settings, { text }: Call): boolean {
    const { savepoint } = this;
    if (!savepoint || savepoint.sender === sender) return true;
    return !savepoint.private && signature(settings) === this.inForce && !(savepoint.locks && writeIn(text));
  }

  private async run(sender: Sender, settings: Settings, call: Call): Promise<unknown> {
    const { savepoint } = this;
    if (savepoint?.sender === sender) {
      savepoint.locks ||= LOCKS.test(call.text);
      const locals = settingChanges(call.text, call.values).filter(({ local }) => local);
      savepoint.private ||= locals.length > 0;
      await this.remember(locals.map(({ name }) => name));
    } else {
      await this.adopt(settings);
      this.noteForeign(call.text);
    }
    if (call.submittable) return void (await this.send(call.text, () => ({ sent: this.client.query(call.args[0] as never) })));
    const [config, values] = call.args as [string | pg.QueryConfig, unknown[]];
    const given = typeof config === "string" ? {} : config;
    return this.send(call.text, () => this.client.query({ types: sender.types, ...given, text: call.text }, values ?? call.values));
  }

  private noteForeign(sql: string): void {
    if (this.savepoint) this.savepoint.foreignWrite ??= writeIn(sql) ?? CALLS_FUNCTION.exec(sql)?.[0].trim();
  }

  /** Puts a connection's settings in force until the end of the key's transaction, in place of any others. */
  private async adopt(settings: Settings): Promise<void> {
    if (signature(settings) === this.inForce) return;
    await this.remember([...settings.keys()]);
    // The role comes last, because it may have no right to make the other changes.
    const names = [...this.original.keys()].sort((a, b) => +(a === "role") - +(b === "role"));
    if (names.length > 0) {
      this.key.gate.mayHaveSetRole ||= names.includes("role");
      const text = "SELECT FROM unnest($1::text[], $2::text[]) AS wanted (name, value) WHERE pg_catalog.set_config(name, value, true) = ''";
      await this.send("", () => this.client.query(text, [names, names.map((name) => settings.get(name) ?? this.original.get(name))]));
    }
    this.inForce = signature(settings);
  }

  private async remember(names: string[]): Promise<void> {
    const unknown = names.filter((name) => !this.original.has(name));
    const found = await readSettings((config) => this.send("", () => this.client.query(config)), unknown);
    for (const [name, value] of found) this.original.set(name, value);
  }

  private async requireIsolation(wanted: Isolation, sender: Sender): Promise<void> {
    const settings = await readSettings((config) => this.send("", () => this.client.query(config)), ["transaction_isolation"]);
    const actual = settings.get("transaction_isolation") as Isolation;
    if (ISOLATION_LEVELS.indexOf(wanted) <= Math.max(ISOLATION_LEVELS.indexOf(actual), 0)) return;
    this.leave(sender);
    throw (this.key.gate.misuse ??= new TransactionMisuse(`the guarded work asked for a ${wanted} transaction, but it runs ` +
      `inside the key's, which is ${actual}: give the guard the option isolation: "${wanted}"`));
  }

  /** The check and the sending are one step, because the connection may be another request's a moment later. */
  private async send<T = pg.QueryResult>(sql: string, query = () => this.client.query(sql) as T | Promise<T>): Promise<T> {
    this.assertRunning();
    const refusal = this.key.gate.inspect(sql);
    if (refusal) throw refusal;
    return this.key.gate.send(async () => query());
  }

  private assertRunning(): void {
    if (!this.work.running) throw tooLate();
  }

  private inTurn<T>(step: () => Promise<T>): Promise<T> {
    const result = this.queue.then(step);
    this.queue = result.catch(() => {});
    return result;
  }

  /** Also returns when the work has ended. */
  private async until(condition: () => boolean): Promise<void> {
    while (this.work.running && !condition()) await new Promise<void>((resolve) => this.waiters.push(resolve));
  }

  private wake(): void {
    for (const waiter of this.waiters.splice(0)) waiter();
  }
}

function tooLate(): TransactionMisuse {
  return new TransactionMisuse("the query was refused, because the guarded work that started it has been rolled back. " +
    "If it is meant to run all the same, wrap it in apart()");
}
