// The SET NX pattern: claim the key in Redis, pay in PostgreSQL, store the response in Redis.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { Redis } from "ioredis";
import { type Payment, socketDirectory } from "../database.ts";
import { waitUntil } from "../rounds.ts";
import { type Caller, connectCallers } from "./load.ts";

const CLAIM_SECONDS = 30;
const TTL_SECONDS = 24 * 60 * 60;

interface Entry {
  fingerprint: string;
  payment?: Payment;
}

/** A server that keeps nothing on disk, has no TCP port, and ends with this process. */
async function startRedis(): Promise<Redis> {
  const socket = join(socketDirectory(), "redis.sock");
  const server = spawn("redis-server", ["--port", "0", "--unixsocket", socket, "--save", "", "--loglevel", "warning"], {
    cwd: socketDirectory(),
    stdio: ["ignore", "pipe", "inherit"],
  });
  let log = "";
  server.stdout.on("data", (chunk: Buffer) => (log += chunk.toString()));
  server.on("close", () => {
    throw new Error(`redis-server ended:\n${log}`);
  });
  process.on("exit", () => server.kill());

  await waitUntil("Redis listens", () => existsSync(socket));
  const redis = new Redis({ path: socket, enableAutoPipelining: true });
  await once(redis, "ready");
  return redis;
}

export async function connectRedisCallers(): Promise<Caller[]> {
  const redis = await startRedis();
  const { callers } = await connectCallers("bare");

  return callers.map((pay) => async (key, request) => {
    const fingerprint = createHash("sha256").update(JSON.stringify(request)).digest("base64");

    // With GET, the claim that fails also brings the stored response.
    const stored = await redis.set(key, JSON.stringify({ fingerprint }), "EX", CLAIM_SECONDS, "NX", "GET");
    if (stored !== null) {
      const entry = JSON.parse(stored) as Entry;
      if (entry.fingerprint !== fingerprint) throw new Error("another request");
      return entry.payment;
    }

    const payment = await pay(key, request);
    await redis.set(key, JSON.stringify({ fingerprint, payment }), "EX", TTL_SECONDS);
    return payment;
  });
}
