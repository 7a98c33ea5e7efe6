// Writes that bypass the key's transaction, on a pool that cannot join.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { PrismaPg } from "@prisma/adapter-pg";
import { once } from "idempotency-pg";
import { guard } from "idempotency-pg/fetch";
import { apart, joining, joiningPrisma } from "idempotency-pg/joining";
import { fromPrisma } from "idempotency-pg/prisma";
import pg from "pg";
import { writeIn } from "../src/database/sql-effects.ts";
import { PrismaClient } from "./prisma/generated/client.ts";
import { testDatabase } from "./support/database.ts";
import { type Driver, driverNames, drivers, pgPool } from "./support/drivers.ts";
import { warningsOf } from "./support/warnings.ts";

describe("a write on another connection", () => {
  const db = testDatabase("C");
  const job = (otherConnections?: "refuse" | "allow") => ({ key: randomUUID(), scope: "", timeoutMs: 180_000, otherConnections });

  for (const name of driverNames) describe(name, () => {
    let driver: Driver;
    before(() => (driver = drivers[name](db.address)));
    after(() => driver.close());

    it("is refused on request, even if the work catches that", async () => {
      const options = job("refuse");
      await assert.rejects(once(driver.source, options, async (tx) => {
        await driver.write(tx, options.key);
        await driver.write(driver.root, options.key).then(undefined, () => {});
      }), { name: "TransactionMisuse", message: /"INSERT INTO "?work"?" on another connection.*joining/ });
      assert.equal(await db.rows(options.key), 0);
    });

    it("is not confused with a read, with a write on db, or with one that is apart", async () => {
      const options = job("refuse");
      await once(driver.source, options, async (tx) => {
        await driver.outside();
        await driver.nest(tx, async (inner) => driver.write(inner, options.key));
        await apart(() => driver.write(driver.root, options.key));
      });
      assert.equal(await db.rows(options.key), 2);
    });
  });

  it("gives one warning for each route, without the data, unless it is allowed", async (t) => {
    const hidden = pgPool(db.address);
    t.after(() => hidden.end());
    const twice = (options = {}) => warningsOf(async () => {
      const route = guard(async (tx) => {
        await tx.query("SELECT 1");
        await hidden.query("INSERT INTO work (mark) VALUES ('secret')");
        return new Response();
      }, { pool: db.pool, scope: () => "", required: false, ...options });
      for (let i = 0; i < 2; i++) assert.equal((await route(new Request("http://localhost/"))).status, 200);
    });
    for (const warnings of [await twice(), await twice()]) assert.match(warnings, /^the guarded work ran "INSERT INTO work" on another [^\n]*$/);
    assert.equal(await twice({ otherConnections: "allow" }), "");
  });

  it("is not blamed on the work that released the connection which it waited for", async (t) => {
    const single = pgPool({ ...db.address, max: 1 });
    t.after(() => single.end());
    const client = await single.connect();
    const waiting = single.query("INSERT INTO work (mark) VALUES ('waited')");
    await once(db.pool, job("refuse"), async () => {
      client.release();
      await waiting;
    });
    assert.equal(await db.rows("waited"), 1);
  });

  it("is told from a read by its text", () => {
    const cases = {
      "/* a */ insert into public.work values ('x')": "INSERT INTO public.work",
      "SELECT 1; DELETE FROM work": "DELETE FROM work",
      "WITH a AS (UPDATE work SET mark = '' RETURNING id) SELECT 1": "UPDATE work",
      "WITH a AS (SELECT 1) INSERT INTO work SELECT 1": "INSERT INTO work",
      "COPY work FROM STDIN": "COPY",
      "CALL pay(1)": "CALL pay",
      "COPY (SELECT 1 FROM work) TO STDOUT": undefined,
      "WITH a AS (SELECT 1 FROM work FOR UPDATE) SELECT 'insert' AS update": undefined,
    };
    for (const [text, write] of Object.entries(cases)) assert.equal(writeIn(text), write, text);
  });

  // Not in joining.test.ts, because joiningPrisma holds for the whole process.
  it("includes the batches of a Prisma client on a joining pool, until it is given to joiningPrisma", async (t) => {
    const pool = new (joining(pg).Pool)(db.address);
    t.after(() => pool.end());
    const prisma = new PrismaClient({ adapter: new PrismaPg(pool) });
    assert.match(await warningsOf(() => once(pool, job(), () => prisma.work.count())), /pass it to joiningPrisma/);
    assert.equal(joiningPrisma(prisma), prisma);
  });

  it("includes the tenant of a Prisma extension, which fromPrisma refuses to lose", async (t) => {
    const prisma = new PrismaClient({ adapter: new PrismaPg(db.address) });
    t.after(() => prisma.$disconnect());
    const tenant = prisma.$extends({
      query: { $allModels: { async $allOperations({ args, query }) {
        return (await prisma.$transaction([prisma.$executeRaw`SELECT set_config('app.tenant', '1', TRUE)`, query(args)]))[1];
      } } },
    });
    await assert.rejects(once(fromPrisma(tenant), job(), (tx) => tx.work.findMany()), /ran without it: use the joining pool/);
    assert.equal(await once(fromPrisma(tenant), job(), () => tenant.work.findMany()), true);
  });
});
