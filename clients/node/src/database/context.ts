// Which guarded work the running code belongs to, and what follows from a write outside its transaction.
import { AsyncLocalStorage } from "node:async_hooks";
import type pg from "pg";
import { TransactionMisuse } from "../errors.ts";
import { warn } from "../options.ts";
import type { Gate } from "./gate.ts";
import type { TransactionOptions } from "./settings.ts";
import { writeIn } from "./sql-effects.ts";

/** The key's transaction, as a joining pool sees it. */
export interface KeyTransaction {
  gate: Gate;
  client: pg.ClientBase | undefined;
  /** Settles when the transaction has ended. */
  committed: Promise<boolean>;
  /** Set by the first query that joins. */
  joined?: {
    /** Waits for the queries and transactions that are under way or follow at once, and then lets no others start. */
    drain(): Promise<void>;
    /** Whether it waits for a transaction of the application's to end. */
    readonly blocked: boolean;
  };
}

// A process may hold several copies of this package, as in the bundles of Next.js.
const shared = globalThis as Record<symbol, AsyncLocalStorage<Work | undefined> | undefined>;
const storage = (shared[Symbol.for("idempotency-pg.work")] ??= new AsyncLocalStorage());

const warnedRoutes = new WeakSet<object>();
const warnedWrites = new Set<string>();

/** One run of the user's code, in a transaction or under a lease. */
export class Work {
  running = true;
  /** Set once a write has been refused, even if the code caught that. */
  refused?: TransactionMisuse;

  constructor(private readonly options: TransactionOptions, readonly transaction?: KeyTransaction) {}

  run<T>(code: () => T): T {
    return storage.run(this, code);
  }

  /** Returns the error with which to refuse the statement, if it must not be sent. */
  onOtherConnection(sql: string): TransactionMisuse | undefined {
    const { otherConnections = "warn", route } = this.options;
    if (otherConnections === "allow") return undefined;
    const write = writeIn(sql);
    if (write === undefined) return undefined;
    // The response has been decided, so a refusal would only lose the write.
    if (!this.running) {
      return void warn(`the guarded work ran "${write}" after it had ended, so a crash can lose that write, or a retry repeat it. ` +
        "Await it before the response. If it is meant to commit by itself, wrap it in apart()");
    }
    const message = this.transaction
      ? `the guarded work ran "${write}" on another connection, where it commits without the key, so a retry can repeat it. ` +
        "Run it on the db that the work is given, or make the pools of the guard and of the application with joining() " +
        "from idempotency-pg/joining, for one host, database and role. If it is meant to commit by itself, wrap it in apart()"
      : `the leased work ran "${write}" outside its steps and its finish, so a retry can repeat it. ` +
        "Move it into the writes of one of those. If it is meant to commit by itself, wrap it in apart()";
    if (otherConnections === "refuse") return (this.refused ??= new TransactionMisuse(message));
    if (route ? warnedRoutes.has(route) : warnedWrites.has(write)) return undefined;
    if (route) warnedRoutes.add(route);
    else warnedWrites.add(write);
    process.emitWarning(message, "IdempotencyWarning");
    return undefined;
  }
}

export function currentWork(): Work | undefined {
  return storage.getStore();
}

/** For a library above node-postgres. Where a pool can join, only the driver knows whether a query has. */
export function workThatCannotJoin(): Work | undefined {
  const work = currentWork();
  return work?.transaction?.client ? undefined : work;
}

export function insideTransaction(): boolean {
  const work = currentWork();
  return work?.transaction !== undefined && work.running;
}

/**
 * Runs `code` outside the key's transaction, on purpose. Its writes commit by themselves, on a
 * connection of their own, and a retry may repeat them.
 * @example
 * await apart(() => auditLog.insert({ action: "payment attempted" }));
 */
export function apart<T>(code: () => PromiseLike<T>): Promise<T>;
export function apart<T>(code: () => T): T;
export function apart(code: () => unknown): unknown {
  return storage.run(undefined, () => {
    const value = code();
    // An ORM's query starts only when it is awaited, which would be back in the caller's context.
    const { then } = (value ?? {}) as Partial<PromiseLike<unknown>>;
    return typeof then === "function" ? Promise.resolve(value) : value;
  });
}

/** Binds a function to the work that is running now, and returns any other value as it is. */
export function inCallersContext<T>(value: T): T {
  if (typeof value !== "function") return value;
  const work = currentWork();
  return ((...args: unknown[]) => storage.run(work, value as (...args: unknown[]) => unknown, ...args)) as T;
}

/** Runs the code of a lease, where each write outside `transact` counts as one on another connection. */
export async function withoutTransaction<T>(options: TransactionOptions, code: () => T | PromiseLike<T>): Promise<T> {
  const work = new Work(options);
  try {
    const value = await work.run(async () => code());
    if (work.refused) throw work.refused;
    return value;
  } catch (error) {
    throw work.refused ?? error;
  } finally {
    work.running = false;
  }
}
