// A job under a lease. Its result is JSON.
import { withoutTransaction } from "../database/work.ts";
import type { HeldLease } from "./held.ts";
import { type AsJson, fromJson, toJson } from "./json.ts";
import type { Steps } from "./options.ts";
import type { Work } from "./progress.ts";

/**
 * What `leased` gives its work.
 *
 * @example
 * const charge = (lease: Lease<pg.ClientBase>) => lease.step("charge", (key) => provider.charge(lease.request, key));
 */
export interface Lease<Db> extends Steps<Db> {
  readonly key: string;
  readonly scope: string;
  /** The option `request`. With a kind it has been through JSON, because completeAbandoned gives it so. */
  readonly request: unknown;
  /** What this or an earlier attempt last gave to `save`, or undefined. */
  readonly checkpoint: unknown;
  /** Commits a checkpoint together with `writes`, and renews the lease. */
  save(checkpoint: unknown, writes?: (db: Db) => unknown): Promise<void>;
  /** Commits the final writes, and stores what they return as the result. */
  finish<T>(writes: (db: Db) => T | PromiseLike<T>): Promise<AsJson<T>>;
}

/** Returns the result as it was stored. */
export function runJob<Db>(held: HeldLease<Db>, request: unknown, work: (lease: Lease<Db>) => unknown, saved: Work = {}): Promise<unknown> {
  let stored: string | null = null;
  const lease: Lease<Db> = {
    ...held.name,
    request,
    attempt: held.attempt,
    get checkpoint() {
      return held.progress.checkpoint;
    },
    step: (name, call, writes) => held.step(name, call, writes) as never,
    save: (checkpoint, writes) => held.save(checkpoint, writes),
    async finish(writes) {
      let response: string | null = null;
      await held.finish(writes, (value) => ({ response: (response = toJson(value)) }));
      return fromJson((stored = response)) as never;
    },
  };
  return held.during(saved, async () => {
    const returned = await withoutTransaction(held.options, () => work(lease));
    if (!held.finished) await held.store({ response: (stored = toJson(returned)) });
    return fromJson(stored);
  });
}
