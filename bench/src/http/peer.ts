// The published middleware @node-idempotency/core, bound to Express, with its two kinds of store.
import { Idempotency, IdempotencyError, IdempotencyErrorCodes } from "@node-idempotency/core";
import { RedisStorageAdapter } from "@node-idempotency/storage-adapter-redis";
import type { Request, RequestHandler } from "express";
import pg from "pg";
import { CONNECTIONS } from "../client/load.ts";
import type { Payment } from "../database.ts";

type Store = ConstructorParameters<typeof Idempotency>[0];

export async function connectRedisStore(): Promise<Store> {
  const store = new RedisStorageAdapter({ url: process.env.REDIS_URL });
  await store.connect();
  return store;
}

export function connectPostgresStore(): Store {
  const pool = new pg.Pool({ max: CONNECTIONS, idleTimeoutMillis: 0 });
  const upsert = `INSERT INTO middleware_keys AS old VALUES ($1, $2, now() + $3 * interval '1ms')
                  ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`;
  const claim = `${upsert} WHERE old.expires_at <= now()`;
  const select = "SELECT value FROM middleware_keys WHERE key = $1 AND expires_at > now()";

  return {
    async setIfNotExists(key, value, { ttl } = {}) {
      return (await pool.query({ name: "claim", text: claim, values: [key, value, ttl] })).rowCount === 1;
    },
    async set(key, value, { ttl }) {
      await pool.query({ name: "set", text: upsert, values: [key, value, ttl] });
    },
    async get(key) {
      return (await pool.query<{ value: string }>({ name: "get", text: select, values: [key] })).rows[0]?.value;
    },
  };
}

export function guardWithPeer(store: Store, pay: (request: Request) => Promise<Payment>): RequestHandler {
  const idempotency = new Idempotency(store);

  return async (req, res) => {
    const { method, url: path, headers } = req;
    const request = { method, path, headers, body: req.body as Record<string, unknown> };
    try {
      const stored = await idempotency.onRequest<Payment, never>(request);
      const body = stored?.body ?? (await pay(req));
      // The package's own binding does not wait for this either.
      if (!stored) void idempotency.onResponse(request, { body, additional: { statusCode: 201 } });
      res.status(201).json(body);
    } catch (error) {
      if (!(error instanceof IdempotencyError)) throw error;
      res.sendStatus(error.code === IdempotencyErrorCodes.REQUEST_IN_PROGRESS ? 409 : 422);
    }
  };
}
