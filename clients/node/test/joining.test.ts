// Applications that query through their own client, on the joining pool.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once as event } from "node:events";
import { after, before, describe, it, type TestContext } from "node:test";
import { fileURLToPath } from "node:url";
import { PrismaPg } from "@prisma/adapter-pg";
import { leased, once, type OnceOptions } from "idempotency-pg";
import { guard } from "idempotency-pg/fetch";
import { apart, joiningPrisma } from "idempotency-pg/joining";
import pg from "pg";
import { QueryTypes } from "sequelize";
import { until } from "../../suite/src/http.ts";
import { PrismaClient } from "./prisma/generated/client.ts";
import { type Application, applications, driver, joiningPool, newSequelize } from "./support/applications.ts";
import { testDatabase } from "./support/database.ts";
import { warningsOf } from "./support/warnings.ts";

const fail = (): Promise<never> => Promise.reject(new RangeError());
const ignore = (): void => {};

function signal(): [Promise<void>, () => void] {
  let send!: () => void;
  return [new Promise<void>((resolve) => (send = resolve)), () => send()];
}

describe("the joining pool", () => {
  const db = testDatabase("portable");
  const address = { ...db.address, max: 4 };
  const pool = joiningPool(address);
  after(() => pool.end());

  const job = (work: (mark: string) => unknown, options: Partial<OnceOptions> = {}, mark: string = randomUUID()): Promise<string> =>
    once(pool, { key: mark, scope: "", timeoutMs: 180_000, otherConnections: "refuse", ...options }, () => work(mark)).then(() => mark);
  const insert = (on: Pick<pg.Pool, "query">, mark: string) => on.query("INSERT INTO work (mark) VALUES ($1)", [mark]);
  const rows = (mark: string, ...suffixes: string[]): Promise<number[]> => Promise.all(suffixes.map((suffix) => db.rows(mark + suffix)));

  function anotherPool(t: TestContext, config: pg.PoolConfig = {}): pg.Pool {
    const another = joiningPool({ ...address, ...config });
    t.after(() => another.end());
    return another;
  }

  for (const [name, open] of Object.entries(applications)) describe(name, () => {
    let app: Application;
    let own: pg.Pool;
    before(async () => (app = await open((own = joiningPool(address)), address)));
    after(async () => {
      await app.close?.();
      await own.end();
    });
    const run = (mark: string, work: () => unknown, options = {}): Promise<boolean> =>
      once(own, { key: mark, scope: "", timeoutMs: 180_000, otherConnections: "refuse", ...options }, work);

    it("keeps 60 overlapping requests on 4 connections apart, among others that are not guarded", async () => {
      const prefix = randomUUID();
      // Requests move in step, so that an ORM that batches has something to batch.
      let step: Promise<void> | undefined;
      const inStep = (): Promise<void> => (step ??= new Promise((resolve) => setTimeout(() => resolve((step = undefined)), 3)));
      const handler = guard(async (_db, { scope: mark }) => {
        await inStep();
        const id = await app.write(mark);
        await inStep();
        assert.equal((await app.find(id))?.mark, mark);
        await Promise.all([
          app.transaction(async (write) => write(mark)),
          app.transaction((write) => Promise.resolve(write(`${mark}-undone`)).then(fail)).then(fail, ignore),
        ]);
        return new Response(null, { status: Number(mark.split("/")[1]) % 3 ? 201 : 503 });
      }, { pool: own, scope: (req) => req.headers.get("mark")!, timeoutMs: 180_000, otherConnections: "refuse" });

      await Promise.all(Array.from({ length: 60 }, async (_, i) => {
        const mark = `${prefix}/${i}`;
        const [response] = await Promise.all([
          handler(new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": "key", mark } })),
          inStep().then(() => app.write(`${mark}-unguarded`)),
        ]);
        assert.deepEqual([response.status, ...(await rows(mark, "", "-undone", "-unguarded"))], i % 3 ? [201, 2, 0, 1] : [503, 0, 0, 1]);
      }));
    });

    it("commits nothing after the loss of the key's connection", async () => {
      const mark = randomUUID();
      await assert.rejects(run(mark, async () => {
        await app.write(mark);
        await db.pool.query(`SELECT pg_terminate_backend(pid, 180000) FROM pg_stat_activity
                             WHERE datname = current_database() AND state = 'idle in transaction'`);
        for (let i = 0; i < 3; i++) await app.write(mark).then(undefined, ignore);
      }));
      assert.equal(await db.rows(mark), 0);
      await run(mark, () => app.write(mark));
      assert.equal(await db.rows(mark), 1);
    });

    it("refuses a stricter isolation level than the guard's, and names the option", async () => {
      const mark = randomUUID();
      const work = () => app.transaction(async (write) => write(mark), true);
      await assert.rejects(run(mark, work), { name: "TransactionMisuse", message: /option isolation: "serializable"/ });
      await run(mark, work, { isolation: "serializable" });
      assert.equal(await db.rows(mark), 1);
    });

    it("runs a late write by itself after a commit, refuses it after a rollback, and never lets it join the next request", async () => {
      const [kept, undone, next] = [randomUUID(), randomUUID(), randomUUID()];
      const [go, start] = signal();
      const late: Promise<unknown>[] = [];
      await run(kept, () => void late.push(go.then(() => app.write(kept))));
      await assert.rejects(run(undone, () => {
        late.push(assert.rejects(go.then(() => app.write(undone))));
        return fail();
      }), RangeError);
      await assert.rejects(run(next, () => {
        start();
        return Promise.all(late).then(fail);
      }), RangeError);
      assert.deepEqual([await db.rows(kept), await db.rows(undone)], [1, 0]);
    });

    it("commits none of a transaction that is still open when the work throws", async () => {
      const mark = randomUUID();
      const [[begun, announce], [go, start]] = [signal(), signal()];
      let unfinished!: Promise<void>;
      await assert.rejects(run(mark, () => {
        unfinished = assert.rejects(async () => app.transaction(async (write) => {
          await write(mark);
          announce();
          await go;
          await write(mark);
        }));
        return begun.then(fail);
      }), RangeError);
      start();
      await unfinished;
      assert.equal(await db.rows(mark), 0);
      await app.write(mark);
      assert.equal(await db.rows(mark), 1);
    });
  });

  it("leaves nothing behind after kill -9, with every ORM", async (t) => {
    const names = Object.keys(applications);
    const script = fileURLToPath(new URL("support/killed-worker.ts", import.meta.url));
    const worker = spawn(process.execPath, ["--import", "tsx", script, db.name, ...names], { stdio: ["ignore", "pipe", "inherit"] });
    t.after(() => worker.kill("SIGKILL"));
    assert.match(String(await Promise.race([event(worker.stdout, "data"), event(worker, "exit")])), /written/);
    worker.kill("SIGKILL");
    for (const name of names) {
      await job((mark) => insert(pool, mark), { scope: "killed" }, name);
      assert.equal(await db.rows(name), 1);
    }
  });

  it("joins the writes of a lease", async () => {
    const mark = randomUUID();
    await assert.rejects(leased(pool, { key: mark, scope: "", lease: "1h" }, async (lease) => {
      await lease.save(1, () => insert(pool, mark));
      await lease.finish(() => insert(pool, mark).then(fail));
    }), RangeError);
    assert.equal(await db.rows(mark), 1);
  });

  it("lets apart() commit by itself, also with a query that starts when it is awaited", async (t) => {
    const prisma = joiningPrisma(new PrismaClient({ adapter: new PrismaPg(pool) }));
    t.after(() => prisma.$disconnect());
    const mark = randomUUID();
    await assert.rejects(job(() => apart(() => prisma.work.create({ data: { mark } })).then(fail), {}, mark), RangeError);
    assert.equal(await db.rows(mark), 1);
  });

  it("gives a once inside another its own transaction", async () => {
    let inner = "";
    await assert.rejects(job(async () => {
      inner = await job((mark) => insert(pool, mark));
      await fail();
    }), RangeError);
    assert.equal(await db.rows(inner), 1);
  });

  it("never joins for another role or another database", async (t) => {
    const [otherRole, otherDatabase] = [anotherPool(t, { user: process.env.PGUSER }), anotherPool(t, { database: "postgres" })];
    await job(async () => {
      assert.deepEqual((await otherRole.query("SELECT current_user")).rows, [{ current_user: process.env.PGUSER }]);
      assert.deepEqual((await otherDatabase.query("SELECT current_database()")).rows, [{ current_database: "postgres" }]);
    });
    await assert.rejects(job((mark) => insert(otherRole, mark)), /on another connection/);
  });

  it("leaves a transaction that was begun before the work on its own connection", async () => {
    const client = await pool.connect();
    await client.query("BEGIN");
    await assert.rejects(job((mark) => insert(client, mark)), /on another connection/);
    await client.query("ROLLBACK");
    const mark = await job((mark) => insert(client, mark));
    client.release();
    assert.equal(await db.rows(mark), 1);
  });

  it("keeps the order of calls that are not awaited, and waits for them before the commit", async () => {
    const mark = await job(async (mark) => {
      for (const [suffix, end] of [["-undone", "ROLLBACK"], ["-kept", "COMMIT"], ["-released", "SELECT 1"]] as const) {
        const client = await pool.connect();
        void client.query("BEGIN");
        void insert(client, mark + suffix);
        void client.query(end);
        client.release();
      }
    });
    assert.deepEqual(await rows(mark, "-undone", "-kept", "-released"), [0, 1, 0]);
  });

  it("commits a short chain of queries that is not awaited with the key, and does not wait for an endless one", async () => {
    let committed = false;
    let endless!: Promise<void>;
    const mark = await job(async (mark) => {
      await insert(pool, mark);
      void pool.query("SELECT 1").then(() => pool.query("SELECT 2")).then(() => insert(pool, mark));
      endless = (async () => {
        while (!committed) await pool.query("SELECT 1");
      })();
    });
    committed = true;
    await endless;
    assert.deepEqual(await db.value("SELECT ARRAY[count(*), count(DISTINCT xmin::text)]::integer[] FROM work WHERE mark = $1", mark), [2, 1]);
  });

  it("loses no first query that is not awaited, however close to the end it comes", async (t) => {
    const client = new driver.Client(db.address);
    await client.connect();
    t.after(() => client.end());
    for (let ticks = 0; ticks < 20; ticks++) {
      let late!: Promise<unknown>;
      const mark = await job((mark) => void (late = (async () => {
        for (let i = 0; i < ticks; i++) await Promise.resolve();
        await insert(client, mark);
      })()));
      await late;
      assert.equal(await db.rows(mark), 1);
    }
  });

  it("warns of a write that comes after the commit, where a crash would lose it", async () => {
    const [go, start] = signal();
    let late!: Promise<unknown>;
    await job(() => void (late = go.then(() => pool.query("DELETE FROM work WHERE false"))));
    assert.match(await warningsOf(() => (start(), late)), /"DELETE FROM work" after it had ended/);
  });

  for (const text of ["COMMIT", "/* */ rollback", "BEGIN; SELECT 1; COMMIT", "COMMIT AND CHAIN"]) {
    it(`refuses ${text}, which would end the key's transaction`, async () => {
      const mark = randomUUID();
      await assert.rejects(job(() => insert(pool, mark).then(() => pool.query(text)).catch(ignore), {}, mark), /only the guard may end/);
      assert.equal(await db.rows(mark), 0);
    });
  }

  describe("a statement beside a transaction of the application's", () => {
    const app = applications.pg!(pool, address) as Application;

    it("runs inside it", async () => {
      assert.equal(await db.rows(await job((mark) => app.transaction(async () => app.write(mark)))), 1);
    });

    it("is never undone by its rollback in silence", async () => {
      await db.pool.query("CREATE FUNCTION pay() RETURNS void LANGUAGE sql AS $$ INSERT INTO work (mark) VALUES ('paid') $$");
      for (const text of ["INSERT INTO work (mark) VALUES ('paid')", "SELECT pay()"]) {
        await assert.rejects(job(() => app.transaction(() => pool.query(text).then(fail)).then(fail, ignore)), /would also undo "(INSERT INTO work|SELECT pay)"/);
      }
      await assert.rejects(once(pool, { key: "beside", scope: "" }, (tx) =>
        app.transaction(() => insert(tx, "paid").then(fail)).then(fail, ignore)), /would also undo/);
    });

    it("waits if that has locked a row, so that no update is lost", async () => {
      await db.pool.query("CREATE TABLE balance AS SELECT 0 AS amount");
      await job(async () => {
        const client = await pool.connect();
        await client.query("BEGIN");
        const { amount } = (await client.query<{ amount: number }>("SELECT amount FROM balance FOR UPDATE")).rows[0]!;
        const beside = pool.query("UPDATE balance SET amount = amount + 10");
        await pool.query("SELECT 1");
        await client.query("UPDATE balance SET amount = $1", [amount + 1]);
        await client.query("COMMIT");
        client.release();
        await beside;
      });
      assert.equal(await db.value("SELECT amount FROM balance"), 11);
    });

    it("names the cause if it is a transaction that the first one waits for", async () => {
      await until("the work times out", async () => {
        const error = await job(() => app.transaction(async () => app.transaction(fail)), { timeoutMs: 300 }).then(fail, String);
        return /take turns/.test(error);
      });
    });
  });

  it("ends READ ONLY and SET LOCAL with the application's transaction", async () => {
    const mark = await job(async (mark) => {
      const client = await pool.connect();
      await client.query("BEGIN READ ONLY");
      await assert.rejects(insert(client, mark), { code: "25006" });
      await client.query("ROLLBACK");
      for (const text of ["BEGIN READ ONLY", "SET LOCAL search_path = pg_catalog", "SET LOCAL ROLE pg_database_owner", "COMMIT"]) await client.query(text);
      client.release();
      await insert(pool, mark);
    });
    assert.equal(await db.rows(mark), 1);
  });

  describe("the set-up of a connection", () => {
    const SHOW = "SELECT current_setting('timezone') AS zone, current_setting('app.region', true) AS region, 1::bigint AS big";
    const plain = async (): Promise<unknown> => (await pool.query(SHOW)).rows;

    it("stays on a connection that Sequelize opens during the work, and holds for its joined queries", async (t) => {
      const sequelize = newSequelize({ ...address, max: 1 }, { timezone: "Asia/Tokyo" });
      t.after(() => sequelize.close());
      const zone = async () => (await sequelize.query<{ zone: string }>(SHOW, { type: QueryTypes.SELECT }))[0]!.zone;
      const [before, zones] = [await plain(), [] as unknown[]];
      await assert.rejects(job(async () => {
        zones.push(await zone(), await plain(), await zone());
        await fail();
      }), RangeError);
      assert.deepEqual([...zones, await zone()], ["Asia/Tokyo", before, "Asia/Tokyo", "Asia/Tokyo"]);
    });

    it("is read again for each request if the pool has a listener for acquire", async (t) => {
      let region = "";
      const another = anotherPool(t).on("acquire", (client) => void client.query("SELECT set_config('app.region', $1, false)", [region]));
      for (region of ["north", "south"]) await job(async () => assert.equal((await another.query<{ region: string }>(SHOW)).rows[0]!.region, region));
    });

    it("includes a pool's start-up options, listeners and type parsers, and leaves no trace", async (t) => {
      const another = anotherPool(t, { options: "-c timezone=Asia/Tokyo" }).on("connect", (client) => {
        client.setTypeParser(pg.types.builtins.INT8, BigInt);
        void client.query("SELECT set_config('app.region', $1, false)", ["east"]);
      });
      const single = anotherPool(t, { max: 1 });
      await once(single, { key: "set-up", scope: "" }, async () =>
        assert.deepEqual((await another.query(SHOW)).rows, [{ zone: "Asia/Tokyo", region: "east", big: 1n }]));
      assert.deepEqual((await single.query(SHOW)).rows, [{ ...((await plain()) as object[])[0], region: "" }]);
    });
  });

  it("takes a query object, and a Client that is no pool's", async (t) => {
    const client = new driver.Client(db.address);
    await client.connect();
    t.after(() => client.end());
    const mark = randomUUID();
    await assert.rejects(job(async () => {
      await insert(client, mark);
      const [row] = (await event(client.query(new pg.Query("SELECT mark FROM work WHERE mark = $1", [mark])), "row")) as unknown[];
      assert.deepEqual(row, { mark });
      await fail();
    }), RangeError);
    assert.equal(await db.rows(mark), 0);
  });

  describe("Prisma", () => {
    it("keeps the tenant of an extension for row-level security", async (t) => {
      await db.pool.query(`INSERT INTO taken VALUES (2); ALTER TABLE taken ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
                           CREATE POLICY tenant ON taken USING (id::text = current_setting('app.tenant', true))`);
      const prisma = joiningPrisma(new PrismaClient({ adapter: new PrismaPg(pool) }));
      t.after(() => prisma.$disconnect());
      const forTenant = (id: number) => prisma.$extends({
        query: { $allModels: { async $allOperations({ args, query }) {
          return (await prisma.$transaction([prisma.$executeRaw`SELECT set_config('app.tenant', ${String(id)}, TRUE)`, query(args)]))[1];
        } } },
      });
      await Promise.all([1, 2, 1, 2, 1, 2].map((id) => job(async () => {
        const seen = await Promise.all([forTenant(id).taken.findMany(), prisma.taken.findMany(), forTenant(3 - id).taken.findMany()]);
        assert.deepEqual([...seen, await prisma.taken.findMany()], [[{ id }], [], [{ id: 3 - id }], []]);
      })));
    });
  });
});
