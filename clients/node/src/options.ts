// Checks of options whose mistakes would otherwise pass unnoticed.
import { InvalidInput } from "./errors.ts";

interface Times {
  ttl?: unknown;
  wait?: unknown;
  lease?: unknown;
  providerTtl?: unknown;
  maxAge?: unknown;
  timeoutMs?: unknown;
}

const warned = new Set<string>();

/** Logs each message once, so it must hold nothing that a client chooses. */
export function warn(message: string): void {
  if (warned.has(message)) return;
  warned.add(message);
  process.emitWarning(message, "IdempotencyWarning");
}

/** Only a warning, because a program may pass one object to several functions. */
export function checkNames(options: object, known: readonly string[]): void {
  for (const name of Object.keys(options)) {
    if (!known.includes(name)) warn(`the option "${name}" is unknown, and is ignored. The options are ${known.join(", ")}`);
  }
}

/** A driver sends every unpaired surrogate as U+FFFD, so that two such keys would be one. */
export function checkText(name: string, value: unknown): asserts value is string {
  if (typeof value !== "string") throw new TypeError(`the ${name} must be a string, and is ${typeof value}`);
  if (/\p{Surrogate}/u.test(value)) throw new InvalidInput(`the ${name} has an unpaired surrogate`);
}

export function checkTimes({ ttl, wait, lease, providerTtl, maxAge, timeoutMs }: Times): void {
  for (const [name, value] of Object.entries({ ttl, wait, lease, providerTtl, maxAge })) {
    // PostgreSQL would read a number as seconds, where JavaScript means milliseconds.
    if (value !== undefined && typeof value !== "string") {
      throw new TypeError(`${name} must be a PostgreSQL interval, such as "30 seconds"`);
    }
  }
  if (timeoutMs !== undefined && !(typeof timeoutMs === "number" && timeoutMs > 0)) {
    throw new TypeError("timeoutMs must be a positive number");
  }
}
