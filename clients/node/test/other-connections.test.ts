// Writes that bypass the key's transaction.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { PrismaPg } from "@prisma/adapter-pg";
import { apart, once } from "idempotency-pg";
import { guard } from "idempotency-pg/fetch";
import { fromPrisma } from "idempotency-pg/prisma";
import { writeIn } from "../src/database/sql-effects.ts";
import { PrismaClient } from "./prisma/generated/client.ts";
import { testDatabase } from "./support/database.ts";
import { type Driver, driverNames, drivers, pgPool } from "./support/drivers.ts";
import { warningsOf } from "./support/warnings.ts";

describe("a write on another connection", () => {
  const db = testDatabase("C");
  const job = () => ({ key: randomUUID(), scope: "", timeoutMs: 180_000 });

  for (const name of driverNames) describe(name, () => {
    let driver: Driver;
    before(() => (driver = drivers[name](db.address)));
    after(() => driver.close());

    it("is refused, even if the work catches that", async () => {
      const options = job();
      await assert.rejects(once(driver.source, options, async (tx) => {
        await driver.write(tx, options.key);
        await driver.write(driver.root, options.key).then(undefined, () => {});
      }), { name: "TransactionMisuse", message: /on another connection.*middleware.*apart/ });
      assert.equal(await db.rows(options.key), 0);
    });

    it("is refused inside a function, and in a transaction of the application's", async () => {
      const options = job();
      const call = (on: unknown) => driver.run(on, `SELECT write_mark('${options.key}')::text`);
      for (const write of [() => call(driver.root), () => driver.transaction(async (tx) => call(tx))]) {
        await assert.rejects(once(driver.source, options, write), { name: "TransactionMisuse", message: /a write on another connection/ });
      }
      assert.equal(await db.rows(options.key), 0);
    });

    it("is not confused with a read, with a write on db, or with one that is apart", async () => {
      const options = job();
      await once(driver.source, options, async (tx) => {
        await driver.outside();
        await driver.nest(tx, async (inner) => driver.write(inner, options.key));
        await apart(() => driver.write(driver.root, options.key));
      });
      assert.equal(await db.rows(options.key), 2);
    });
  });

  it("can give one warning for each route, without the data, or be allowed", async (t) => {
    const hidden = pgPool(db.address);
    t.after(() => hidden.end());
    const twice = (options = {}) => warningsOf(async () => {
      const route = guard(async (tx) => {
        await tx.query("SELECT 1");
        await hidden.query("INSERT INTO work (mark) VALUES ('secret')");
        return new Response();
      }, { pool: db.pool, scope: () => "", required: false, otherConnections: "warn", ...options });
      for (let i = 0; i < 2; i++) assert.equal((await route(new Request("http://localhost/"))).status, 200);
    });
    for (const warnings of [await twice(), await twice()]) assert.match(warnings, /^the write "INSERT INTO work" on another [^\n]*$/);
    assert.equal(await twice({ otherConnections: "allow" }), "");
  });

  it("is not blamed on the work that released the connection which it waited for", async (t) => {
    const single = pgPool({ ...db.address, max: 1 });
    t.after(() => single.end());
    const client = await single.connect();
    const waiting = single.query("INSERT INTO work (mark) VALUES ('waited')");
    await once(db.pool, job(), async () => {
      client.release();
      await waiting;
    });
    assert.equal(await db.rows("waited"), 1);
  });

  it("is told from a read by its text, where it cannot be followed to its commit", () => {
    const cases = {
      "/* a */ insert into public.work values ('x')": "INSERT INTO public.work",
      "SELECT 1; DELETE FROM work": "DELETE FROM work",
      "WITH a AS (UPDATE work SET mark = '' RETURNING id) SELECT 1": "UPDATE work",
      "WITH a AS (SELECT 1) INSERT INTO work SELECT 1": "INSERT INTO work",
      "COPY work FROM STDIN": "COPY",
      [`SELECT E'${"\\n".repeat(5e6)}'; CALL late()`]: "CALL late",
      "CALL pay(1)": "CALL pay",
      "COPY (SELECT 1 FROM work) TO STDOUT": undefined,
      "WITH a AS (SELECT 1 FROM work FOR UPDATE) SELECT 'insert' AS update": undefined,
    };
    for (const [text, write] of Object.entries(cases)) assert.equal(writeIn(text), write, text.slice(0, 80));
  });

  it("includes the tenant of a Prisma extension, which fromPrisma refuses to lose", async (t) => {
    const prisma = new PrismaClient({ adapter: new PrismaPg(db.address) });
    t.after(() => prisma.$disconnect());
    const tenant = prisma.$extends({
      query: { $allModels: { async $allOperations({ args, query }) {
        return (await prisma.$transaction([prisma.$executeRaw`SELECT set_config('app.tenant', '1', TRUE)`, query(args)]))[1];
      } } },
    });
    await assert.rejects(once(fromPrisma(tenant), job(), (tx) => tx.work.findMany()), /ran without it: use the middleware/);
    assert.equal(await once(fromPrisma(tenant), job(), () => tenant.work.findMany()), true);
  });
});
