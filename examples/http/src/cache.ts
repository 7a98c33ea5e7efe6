// Replays from Redis. It answers only a request that it has seen, to the byte. Any other request,
// and any trouble with Redis, is a miss, and PostgreSQL decides.
import { createHash } from "node:crypto";
import { createClient } from "@redis/client";
import type { Answer, Attempt, ReplayCache } from "./guard.ts";

const PATIENCE_MS = 100;

interface Entry {
  headers: Answer["response"];
  status: number;
  body: string;
  expiresAt: number;
}

/** `address` is a redis:// URL or the path of a socket. */
export function redisCache(address: string): ReplayCache {
  const redis = createClient({
    ...(address.startsWith("/") ? { socket: { path: address, tls: false } } : { url: address }),
    disableOfflineQueue: true,
    commandsQueueMaxLength: 1000,
  });
  redis.on("error", report).connect().catch(report);

  async function get(attempt: Attempt): Promise<Answer | undefined> {
    const stored = await redis.get(entryName(attempt));
    if (stored === null) return undefined;
    const entry = JSON.parse(stored) as Entry;
    return {
      outcome: "replay",
      response: entry.headers,
      response_status: entry.status,
      response_body: Buffer.from(entry.body, "base64"),
      expires_at: new Date(entry.expiresAt),
    };
  }

  async function set(attempt: Attempt, answer: Answer): Promise<void> {
    const entry: Entry = {
      headers: answer.response,
      status: answer.response_status,
      body: answer.response_body.toString("base64"),
      expiresAt: answer.expires_at.getTime(),
    };
    // Redis keeps an entry through the whole of its last millisecond.
    const expiration = { type: "PXAT", value: entry.expiresAt - 1 } as const;
    await redis.set(entryName(attempt), JSON.stringify(entry), { expiration });
  }

  return {
    get: (attempt) => orMiss(get(attempt)),
    set: (attempt, answer) => orMiss(set(attempt, answer)),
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
