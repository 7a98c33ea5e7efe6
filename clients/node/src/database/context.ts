// Which keyed request or guarded work the running code belongs to.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Name } from "./statements.ts";
import type { Watcher } from "./watcher.ts";

export interface RequestLine {
  method: string;
  /** The path and the query, as they were sent. */
  target: string;
}

/** Whoever has the key. */
export interface Holder {
  stepKey(name: string): Promise<string | undefined>;
  spend(): Promise<void>;
  /** Lets a guard further in take over. Returns the name of the key if that is spent, and so stays here. */
  stepAside?(inner: RequestLine): Promise<Name | undefined>;
}

export interface Context {
  watcher?: Watcher;
  holder?: Holder;
}

// A process may hold several copies of this package, as in the bundles of Next.js.
const shared = globalThis as Record<symbol, AsyncLocalStorage<Context | undefined> | undefined>;
const storage = (shared[Symbol.for("idempotency-pg.context")] ??= new AsyncLocalStorage());

export function currentContext(): Context | undefined {
  return storage.getStore();
}

export function inContext<T>(context: Context | undefined, code: () => T): T {
  return storage.run(context, code);
}

/** Binds a function to the running code's context, and returns any other value as it is. */
export function inCallersContext<T>(value: T): T {
  if (typeof value !== "function") return value;
  const context = currentContext();
  return ((...args: unknown[]) => storage.run(context, value as (...args: unknown[]) => unknown, ...args)) as T;
}

/**
 * Runs code whose writes do not count, such as a request log. They neither spend the key nor are
 * refused, and a retry may repeat them.
 * @example
 * await apart(() => auditLog.insert({ action: "payment attempted" }));
 */
export function apart<T>(code: () => PromiseLike<T>): Promise<T>;
export function apart<T>(code: () => T): T;
export function apart(code: () => unknown): unknown {
  const holder = currentContext()?.holder;
  return storage.run(holder && { holder }, () => {
    const value = code();
    // An ORM's query starts only when it is awaited, which would be back in the caller's context.
    const { then } = (value ?? {}) as Partial<PromiseLike<unknown>>;
    return typeof then === "function" ? Promise.resolve(value) : value;
  });
}

/**
 * The key to pass on to a provider, which is the same in every attempt of a request or a lease.
 * Outside those it is undefined. Give each call of one request a name of its own.
 * @example
 * await stripe.charges.create(charge, { idempotencyKey: await providerKey("charge") });
 */
export async function providerKey(name: string): Promise<string | undefined> {
  return currentContext()?.holder?.stepKey(name);
}

/**
 * Spends the key at once, so that no retry runs the request again. Without a key it does nothing.
 * @example
 * await spend();
 * await mailer.send(receipt);
 */
export async function spend(): Promise<void> {
  await currentContext()?.holder?.spend();
}
