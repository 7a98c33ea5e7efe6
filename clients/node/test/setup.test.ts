import assert from "node:assert/strict";
import { describe, it, type TestContext } from "node:test";
import { install, KeyReused, leased, once } from "idempotency-pg";
import { fromKnex } from "idempotency-pg/knex";
import { fromKysely } from "idempotency-pg/kysely";
import makeKnex from "knex";
import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import { TestDatabase } from "./support/database.ts";
import { drivers, pgPool } from "./support/drivers.ts";
import { warningsOf } from "./support/warnings.ts";

const job = { key: "key", scope: "" };

async function emptyDatabase(t: TestContext) {
  const db = await new TestDatabase().create();
  t.after(() => db.pool.end());
  return { db, installed: () => db.value<boolean>("SELECT to_regnamespace('idempotency') IS NOT NULL") };
}

describe("a connection of node-postgres", () => {
  it("prepares the guard's statements, until the application discards them", async (t) => {
    const { db } = await emptyDatabase(t);
    const pool = pgPool({ ...db.address, max: 1 });
    t.after(() => pool.end());
    await install(pool);
    const preparedAfter = async (...keys: string[]): Promise<number | null> => {
      for (const key of keys) assert.equal(await once(pool, { ...job, key }, () => {}), true);
      return (await pool.query("SELECT FROM pg_prepared_statements WHERE statement LIKE '%idem_once%'")).rowCount;
    };
    await preparedAfter("a");
    await assert.rejects(once(pool, { ...job, key: "a", request: "another" }, () => {}), KeyReused);
    assert.equal(await preparedAfter("b", "c"), 1);
    await pool.query("DISCARD ALL");
    assert.equal(await preparedAfter("d", "e"), 0);
  });
});

describe("install", () => {
  for (const name of ["postgres", "postgres3", "prisma"] as const) {
    it(`commits through ${name}`, async (t) => {
      const { db } = await emptyDatabase(t);
      const driver = drivers[name](db.address);
      t.after(() => driver.close());
      await assert.rejects(once(driver.source, job, () => {}), /install/);
      await install(driver.source);
      assert.equal(await once(db.pool, job, () => {}), true);
    });
  }

  it("passes on the warning that another role's older version stays", async (t) => {
    const db = await new TestDatabase().create("portable");
    t.after(() => db.pool.end());
    await db.pool.query("CREATE OR REPLACE FUNCTION idempotency.portable_version() RETURNS text LANGUAGE sql STABLE RETURN '0.2.0'");
    const other = pgPool({ ...db.address, user: await db.addRole("service") });
    t.after(() => other.end());
    assert.match(await warningsOf(() => install(other)), /keeps version 0\.2\.0/);
  });

  for (const schema of [undefined, "keys of all; é", "idempotency"]) {
    it(`serves every tenant, with the functions in ${schema ?? "the first one's schema"}`, async (t) => {
      const { db } = await emptyDatabase(t);
      await db.pool.query("CREATE SCHEMA first; CREATE SCHEMA second");
      for (const tenant of ["first", "second"]) {
        const pool = new pg.Pool({ ...db.address, options: `-c search_path=${tenant}`, max: 1 });
        t.after(() => pool.end());
        await install(pool, { schema });
        assert.deepEqual((await pool.query("SHOW search_path")).rows, [{ search_path: tenant }]);
        assert.equal((await leased(pool, { key: "key", scope: tenant, lease: "1h" }, (lease) => lease.save(1))).replayed, false);
      }
      const where = "SELECT nspname::text FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE proname = 'idem_begin'";
      assert.equal(await db.value(where), schema ?? "first");
    });
  }

  it("joins the transaction of a Knex migration, which the guard refuses to end", async (t) => {
    const { db, installed } = await emptyDatabase(t);
    const knex = makeKnex({ client: "pg", connection: db.address });
    t.after(() => knex.destroy());
    await knex.transaction(async (trx) => {
      await install(fromKnex(trx));
      await assert.rejects(once(fromKnex(trx), job, () => {}), /not a transaction/);
      assert.equal(await installed(), false);
    });
    assert.equal(await installed(), true);
  });

  it("joins the transaction of a Kysely migration, which the guard refuses to end", async (t) => {
    const { db, installed } = await emptyDatabase(t);
    const kysely = new Kysely({ dialect: new PostgresDialect({ pool: pgPool(db.address) }) });
    t.after(() => kysely.destroy());
    await kysely.transaction().execute(async (trx) => {
      await install(fromKysely(trx));
      await assert.rejects(once(fromKysely(trx), job, () => {}), /not a transaction/);
      assert.equal(await installed(), false);
    });
    assert.equal(await installed(), true);
  });
});
