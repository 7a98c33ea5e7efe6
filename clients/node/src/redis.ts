// Replays from Redis. It answers only a request that it has seen, to the byte. Any other request,
// and any trouble with Redis, is a miss, and PostgreSQL decides.
import { createHash } from "node:crypto";
import { createClient } from "@redis/client";
import type { Attempt, ReplayCache, Stored } from "./http/exchange.ts";

const PATIENCE_MS = 100;
/** So that a response which the database has erased or forgotten stops being served by itself. */
const LONGEST_ENTRY_MS = 60_000;

type Entry = Omit<Stored, "body"> & { body: string };

/**
 * `address` is a redis:// URL or the path of a socket.
 * @example
 * guard(handler, { pool, scope, cache: redisCache("redis://localhost") });
 */
export function redisCache(address: string): ReplayCache & { close(): void } {
  const redis = createClient({
    ...(address.startsWith("/") ? { socket: { path: address, tls: false } } : { url: address }),
    disableOfflineQueue: true,
    commandsQueueMaxLength: 1000,
  });
  redis.on("error", report).connect().catch(report);

  async function get(attempt: Attempt): Promise<Stored | undefined> {
    const stored = await redis.get(entryName(attempt));
    if (stored === null) return undefined;
    const { headers, status, body, expiresAt } = JSON.parse(stored) as Entry;
    return { headers, status, body: Buffer.from(body, "base64"), expiresAt };
  }

  async function set(attempt: Attempt, { headers, status, body, expiresAt }: Stored): Promise<void> {
    const entry: Entry = { headers, status, body: body.toString("base64"), expiresAt };
    // Redis keeps an entry through the whole of its last millisecond.
    // The options of redis.set differ between versions, and each ignores those that it does not know.
    await redis.sendCommand(["SET", entryName(attempt), JSON.stringify(entry), "PXAT", String(Math.min(expiresAt - 1, Date.now() + LONGEST_ENTRY_MS))]);
  }

  return {
    get: (attempt) => orMiss(get(attempt)),
    set: (attempt, answer) => orMiss(set(attempt, answer)),
    // Before version 5, destroy was called disconnect.
    close: () => ("destroy" in redis ? redis.destroy() : void (redis as { disconnect(): Promise<void> }).disconnect().catch(report)),
  };
}

/** The payload is part of the name, so the same key with another payload finds nothing. */
function entryName({ scope, key, request, requestBody }: Attempt): string {
  const hash = createHash("sha256").update(JSON.stringify([scope, key, request])).update(requestBody);
  return `idempotency:${hash.digest("hex")}`;
}

function orMiss<T>(command: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve) => {
    const timer = setTimeout(() => resolve(undefined), PATIENCE_MS);
    void command.then(resolve, () => resolve(undefined)).finally(() => clearTimeout(timer));
  });
}

function report(error: unknown): void {
  console.error(`Redis: ${String(error)}`);
}
