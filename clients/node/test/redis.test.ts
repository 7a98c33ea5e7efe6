// examples/http tests the cache in a service. This is what differs between the versions of its client.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { it } from "node:test";
import { redisCache } from "idempotency-pg/redis";
import { until } from "../../suite/src/http.ts";

it("ends an entry in Redis when its key expires, or after a minute", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "idempotency-pg-"));
  const socket = join(folder, "redis");
  const server = spawn("redis-server", ["--port", "0", "--unixsocket", socket, "--save", ""], { stdio: "ignore" });
  t.mock.method(console, "error", () => {});
  const cache = redisCache(socket);
  t.after(() => {
    cache.close();
    server.kill("SIGKILL");
    rmSync(folder, { recursive: true });
  });

  const attempt = { key: "key", scope: "", request: null, requestBody: Buffer.of() };
  const stored = { status: 201, headers: [], body: Buffer.of(0, 255), expiresAt: Date.now() + 3_600_000 };
  await until("it is cached", () => cache.set(attempt, stored).then(() => cache.get(attempt)).then((found) => found?.body.equals(stored.body) === true));
  const ask = (...command: string[]): string => execFileSync("redis-cli", ["-s", socket, ...command], { encoding: "utf8" }).trim();
  const name = ask("RANDOMKEY");
  assert.ok(Number(ask("PEXPIRETIME", name)) <= Date.now() + 60_000);
  const expiresAt = Date.now() + 59_000;
  await until("it ends with its key", () => cache.set(attempt, { ...stored, expiresAt }).then(() => Number(ask("PEXPIRETIME", name)) === expiresAt - 1));
});
