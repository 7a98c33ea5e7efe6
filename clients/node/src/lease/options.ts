// What routes, jobs and completeAbandoned have in common: the options of a lease, and its steps.
import { checkText, FUNCTION, INTERVAL, must, required, type Rules } from "../options.ts";
import type { AsJson } from "./json.ts";

export interface LeaseSettings {
  /** A PostgreSQL interval: how long after its owner has died another attempt may take over. */
  lease: string;
  /** Names this kind of work for completeAbandoned. With it, the request is stored until the key is finished. */
  kind?: string;
  /** For how long the lease is renewed while the work runs. By default 10 minutes, and 0 means not at all. */
  renewForMs?: number;
  /** A PostgreSQL interval: how long a key is kept at least, once it has given out a step key. By default, 60 days. */
  providerTtl?: string;
  /** Gets the errors that nobody else does, such as that of a renewal. By default, console.error. */
  onError?: (error: unknown) => void;
}

export const RENEWAL_RULES = {
  lease: INTERVAL,
  renewForMs: must("a number that is not negative", (value) => typeof value === "number" && value >= 0),
  providerTtl: INTERVAL,
  onError: FUNCTION,
};
export const LEASE_RULES: Rules = {
  ...RENEWAL_RULES,
  lease: required(INTERVAL, 'a length of time, such as "30 seconds"'),
  kind: (name, value) => checkText(name, value === undefined ? "" : value),
};

export interface Steps<Db> {
  /** Counts from 1. */
  readonly attempt: number;
  /**
   * Runs `call` unless an earlier attempt has saved its result, and then commits that result together
   * with `writes`. Pass the key on to the outside service, since a crash can make the call run again.
   * The result is stored as JSON until the key is finished, so it must hold no card number.
   *
   * @example
   * const charge = await lease.step("charge", (idempotencyKey) => stripe.charges.create(params, { idempotencyKey }));
   */
  step<T>(
    name: string,
    call: (idempotencyKey: string) => T | PromiseLike<T>,
    writes?: (db: Db, result: AsJson<T>) => unknown,
  ): Promise<AsJson<T>>;
}
