import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { PGlite } from "@electric-sql/pglite";
import { drizzle } from "drizzle-orm/pglite";
import { forgetKeys, install, KeyReused, leased, once } from "idempotency-pg";
import { fromDrizzle } from "idempotency-pg/drizzle";
import { guard } from "idempotency-pg/fetch";
import { fromPGlite } from "idempotency-pg/pglite";

describe("PGlite", () => {
  const pglite = new PGlite();
  const database = fromPGlite(pglite);
  const rows = async (mark: string): Promise<number> => (await pglite.query("SELECT 1 FROM work WHERE mark = $1", [mark])).rows.length;
  before(async () => {
    await install(database);
    await install(database);
    await pglite.exec("CREATE TABLE work (mark text)");
  });
  after(() => pglite.close());

  it("guards a route, whose duplicates take turns", async () => {
    const route = guard(async (tx) => {
      await tx.sql`INSERT INTO work VALUES (${"route"})`;
      return new Response(Uint8Array.of(0, 255), { status: 201 });
    }, { database, scope: () => "" });
    const send = async (body: string) => {
      const response = await route(new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": "k" }, body }));
      return [response.status, Buffer.from(await response.arrayBuffer()).toString("hex")];
    };
    assert.deepEqual(await Promise.all([send("\0a"), send("\0a")]), [[201, "00ff"], [201, "00ff"]]);
    assert.deepEqual([(await send("\0b"))[0], await rows("route")], [422, 1]);
    await forgetKeys(database);
    assert.deepEqual([(await send("\0b"))[0], await rows("route")], [201, 2]);
  });

  it("rolls a job back, and refuses its COMMIT", async () => {
    const job = { key: "job", scope: "" };
    await assert.rejects(once(database, job, (tx) => tx.exec("INSERT INTO work VALUES ('job'); COMMIT")), /its own COMMIT/);
    await assert.rejects(once(database, job, (tx) => tx.exec("INSERT INTO work VALUES ('job')").then(() => tx.rollback())), /its own ROLLBACK/);
    assert.equal(await rows("job"), 0);
    assert.deepEqual(await leased(database, { ...job, lease: "1h" }, (lease) => lease.finish(() => 1)), { result: 1, replayed: false });
    await assert.rejects(once(database, { ...job, request: 1 }, () => {}), KeyReused);
  });

  it("works under Drizzle", async () => {
    const run = () => once(fromDrizzle(drizzle(pglite)), { key: "drizzle", scope: "" }, async (tx) => {
      await tx.execute("INSERT INTO work VALUES ('drizzle')");
      await assert.rejects(tx.transaction((inner) => inner.execute("INSERT INTO work VALUES ('drizzle'); SELECT 1/0")));
    });
    assert.deepEqual([await run(), await run(), await rows("drizzle")], [true, false, 1]);
  });
});
