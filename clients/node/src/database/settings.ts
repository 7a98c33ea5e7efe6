// The options of a guarded transaction, which routes and jobs share.
import { must, oneOf } from "../options.ts";
import { type Isolation, ISOLATION_LEVELS } from "./connection.ts";
import type { Holder } from "./context.ts";

const OTHER_CONNECTIONS = ["warn", "refuse", "allow"] as const;

export interface TransactionSettings {
  /** The limit on waiting for a connection or for the database, and on the work in one transaction. By default, 30 seconds. */
  timeoutMs?: number;
  /** By default, the setting default_transaction_isolation. */
  isolation?: Isolation;
  /** What to do about a write that would commit without the key. By default, "refuse". */
  otherConnections?: (typeof OTHER_CONNECTIONS)[number];
}

export interface TransactionOptions extends TransactionSettings {
  /** Any object that stands for the route, so that each route warns once. */
  route?: object;
  /** What providerKey and spend reach from inside the work. */
  holder?: Holder;
  /** Whether a spare connection will do, since no code of the application's runs on it. */
  mayUseSpare?: boolean;
}

export const timeoutMs = must("a positive number", (value) => typeof value === "number" && value > 0);
export const TRANSACTION_RULES = { timeoutMs, isolation: oneOf(ISOLATION_LEVELS), otherConnections: oneOf(OTHER_CONNECTIONS) };
