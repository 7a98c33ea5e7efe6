// What may stand between the package and PostgreSQL: native bindings, a tracer, a bundler, a driver that hangs.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, it } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { neon } from "@neondatabase/serverless";
import { drizzle } from "drizzle-orm/neon-http";
import { build } from "esbuild";
import { DatabaseUnavailable, install, once } from "idempotency-pg";
import { fromDrizzle } from "idempotency-pg/drizzle";
import { guard } from "idempotency-pg/fetch";
import pg from "pg";
import { until } from "../../suite/src/http.ts";
import { atLeastMs } from "../src/database/time-limit.ts";
import { sqlstate } from "../src/errors.ts";
import { testDatabase } from "./support/database.ts";
import { pgPool } from "./support/drivers.ts";

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

describe("the package", () => {
  const db = testDatabase("C");
  const node = async (...args: string[]): Promise<string> =>
    (await promisify(execFile)(process.execPath, args, { env: { ...process.env, PGUSER: db.name, PGDATABASE: db.name } })).stdout.trim();

  it("keeps every byte on pg-native", async (t) => {
    createRequire(import.meta.url)("pg-native");
    const pool = new pg.native!.Pool(db.address);
    t.after(() => pool.end());
    const route = guard((_db, { body }) => new Response(body), { pool, scope: () => "native" });
    const send = (body: string) => route(new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": "k" }, body }));
    await send("a\0b\\x");
    const replay = await send("a\0b\\x");
    assert.deepEqual([replay.headers.get("idempotent-replayed"), await replay.text()], ["true", "a\0b\\x"]);
    assert.equal((await send("a\0c\\x")).status, 422);
  });

  it("works under OpenTelemetry, which copies each query to add a comment", async () => {
    assert.deepEqual(JSON.parse(await node("--import", "tsx", here("support/traced-worker.ts"))), { ran: [true, false], commented: true, replayed: [false, true] });
    assert.equal(await db.rows("traced"), 1);
  });

  it("works in a minified ES module from esbuild", async (t) => {
    const folder = mkdtempSync(join(tmpdir(), "idempotency-pg-"));
    t.after(() => rmSync(folder, { recursive: true }));
    const outfile = join(folder, "bundle.mjs");
    await build({ entryPoints: [here("support/bundled-worker.ts")], outfile, bundle: true, minify: true, format: "esm", platform: "node" });
    assert.equal(await node(outfile), "KeyReused null true");
  });

  for (const hanging of ["idem_once", "COMMIT", "ROLLBACK"]) {
    it(`gives up within timeoutMs if ${hanging} is never answered, and frees the connection`, async (t) => {
      const pool = pgPool({ ...db.address, max: 1 });
      t.after(() => pool.end());
      let hung = false;
      pool.on("connect", (client) => {
        const query = client.query.bind(client) as (config: { text?: string }) => unknown;
        Object.assign(client, { query: (config: { text?: string }) => (!hung && config.text?.includes(hanging) ? (hung = true) : query(config)) });
      });
      const work = () => assert.notEqual(hanging, "ROLLBACK");
      // On a busy machine the time can run out earlier.
      await until("it has hung", async () => {
        await once(pool, { key: randomUUID(), scope: "", timeoutMs: 200 }, work).then(() => assert.fail("it committed"), () => {});
        return hung;
      });
      assert.equal(await once(pool, { key: hanging, scope: "" }, () => {}), true);
    });
  }

  it("adds the option wait to that limit", async () => {
    for (const interval of ["200ms", "1.5 s", "2min", "1 hour 30 minutes", "10", "00:01:30", "1 day", "PT5M", "1 mon"]) {
      assert.ok(atLeastMs(interval) >= 1000 * (await db.value<number>("SELECT extract(epoch FROM $1::interval)::float8", interval)), interval);
    }
    assert.deepEqual([atLeastMs(), atLeastMs("1 min 5s")], [0, 65_000]);
  });

  it("gives up on a duplicate that waits for longer than timeoutMs", async () => {
    const job = { key: "slow", scope: "" };
    await once(db.pool, job, () => assert.rejects(once(db.pool, { ...job, timeoutMs: 100 }, () => {}), DatabaseUnavailable));
  });

  it("names what Neon's HTTP driver can use instead", async () => {
    const sql = neon("postgres://user:password@localhost/never_contacted");
    assert.throws(() => fromDrizzle(drizzle(sql) as never), /Neon's HTTP driver.*idem_insert or idem_call/);
    await assert.rejects(install(sql as never), /Neon's HTTP driver/);
  });

  it("finds no SQLSTATE in an error that only looks like PostgreSQL's", () => {
    assert.equal(sqlstate({ code: "P2034", meta: { code: "ID001" } }), undefined);
  });
});
