// The hook at the commit, on each driver. The shared suite compares whole applications.
import assert from "node:assert/strict";
import { AsyncResource } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { apart, lookup } from "idempotency-pg";
import { idempotency, type MiddlewareOptions } from "idempotency-pg/fetch";
import pg from "pg";
import { until } from "../../suite/src/http.ts";
import { editions, testDatabase } from "./support/database.ts";
import { type Driver, driverNames, drivers, pgPool, sourceOf } from "./support/drivers.ts";

type Steps = (mark: string) => PromiseLike<unknown>;

for (const edition of editions) describe(`the middleware on the ${edition} edition`, () => {
  const db = testDatabase(edition);

  /** The application answers 500, so a retry runs it again unless the key is spent. */
  function route(steps: Steps, options: object = { pool: db.pool }) {
    const key = randomUUID();
    const errors: unknown[] = [];
    let runs = 0;
    const application = idempotency(async () => {
      runs++;
      await steps(key).then(undefined, (error) => errors.push(error));
      return new Response(null, { status: 500 });
    }, { scope: () => "alice", timeoutMs: 180_000, ...options } as unknown as MiddlewareOptions);
    const send = () => application(new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": key } }));
    async function twice(): Promise<{ runs: number; rows: number; errors: number }> {
      await send();
      await send();
      return { runs, rows: await db.rows(key), errors: errors.length };
    }
    return { key, errors, send, twice };
  }

  const insert = (mark: string): string => `INSERT INTO work (mark) VALUES ('${mark}')`;
  const ONCE = { runs: 1, rows: 1, errors: 0 };

  for (const name of edition === "C" ? driverNames : ["pg", "postgres"] as const) describe(name, () => {
    let driver: Driver;
    let source: object;
    before(() => {
      driver = drivers[name]({ ...db.address, max: 2 });
      source = /kysely|prisma/.test(name) ? { pool: db.pool } : sourceOf(driver);
    });
    after(() => driver.close());
    const twice = (steps: Steps) => route(steps, source).twice();

    it("spends the key in a lone statement, also inside a function", async () => {
      assert.deepEqual(await twice((mark) => driver.write(driver.root, mark)), ONCE);
      assert.deepEqual(await twice((mark) => driver.run(driver.root, `SELECT write_mark('${mark}')::text`)), ONCE);
    });

    it("spends it in the very transaction that writes", async () => {
      const { key, send } = route((mark) => driver.transaction(async (tx) => driver.write(tx, mark)), source);
      await send();
      assert.deepEqual([(await send()).headers.get("Idempotent-Replayed"), await db.rows(key)], ["true", 1]);
    });

    it("does not spend it for a read, a rollback, a failed commit or a write that is apart", async () => {
      assert.deepEqual(await twice(() => driver.outside().then(() => driver.transaction(async (tx) => driver.run(tx, "SELECT 1")))), { runs: 2, rows: 0, errors: 0 });
      assert.deepEqual(await twice((mark) => driver.transaction(async (tx) => {
        await driver.write(tx, mark);
        throw new Error("on purpose");
      })), { runs: 2, rows: 0, errors: 2 });
      assert.deepEqual(await twice((mark) => driver.transaction(async (tx) => {
        await driver.write(tx, mark);
        await driver.run(tx, "CREATE TEMP TABLE twins (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED) ON COMMIT DROP");
        await driver.run(tx, "INSERT INTO twins VALUES (1), (1)");
      })), { runs: 2, rows: 0, errors: 2 });
      assert.deepEqual(await twice((mark) => apart(() => driver.write(driver.root, mark))), { runs: 2, rows: 2, errors: 0 });
    });

    it("spends the key of every request that writes in one shared transaction", async () => {
      let guest!: (tx: unknown) => Promise<unknown>;
      const first = route((mark) => driver.transaction(async (tx) => {
        await driver.write(tx, mark);
        await guest(tx);
      }), source);
      const sendFirst = AsyncResource.bind(first.send);
      const second = route((mark) => {
        // A queue that batches writes runs this one in the context of its own request.
        guest = AsyncResource.bind(async (tx: unknown) => driver.write(tx, mark));
        return sendFirst();
      }, source);
      await second.send();
      const statuses = [first, second].map(async ({ key }) => (await lookup(db.pool, { key, scope: "alice" })).status);
      assert.deepEqual([await Promise.all(statuses), await db.rows(second.key)], [["completed", "completed"], 1]);
    });

    it("spends it first for a statement that it cannot follow", async () => {
      assert.deepEqual(await twice((mark) => driver.run(driver.root, `DO $$ BEGIN ${insert(mark)}; COMMIT; END $$`)), ONCE);
    });

    it("lets a former owner commit nothing", async () => {
      for (const write of [(mark: string) => driver.write(driver.root, mark), (mark: string) => driver.transaction(async (tx) => driver.write(tx, mark))]) {
        const { key, errors, send } = route(async (mark) => {
          await apart(() => db.pool.query("DELETE FROM idempotency.keys WHERE key = $1", [mark]));
          await write(mark);
        }, { ...source, onError() {} });
        await send();
        assert.deepEqual([errors.length, await db.rows(key)], [1, 0]);
        await driver.outside();
      }
    });

    it("keeps the lease while the application fills the pool", async () => {
      const renewal = (key: string) => apart(() => db.value<string>("SELECT lease_expires_at::text FROM idem_lookup($1, 'alice')", key));
      const { twice } = route((mark) => driver.transaction((tx) => driver.transaction(async () => {
        const before = await renewal(mark);
        await until("it is renewed", async () => (await renewal(mark)) !== before);
        await driver.write(tx, mark);
      })), { ...source, lease: "600ms" });
      assert.deepEqual(await twice(), ONCE);
    });
  });

  describe("on node-postgres", () => {
    async function onClient(steps: (client: pg.PoolClient) => Promise<unknown>, pool = db.pool): Promise<void> {
      const client = await pool.connect();
      await steps(client).finally(() => client.release());
    }

    it("keeps the order of calls that were not awaited, and gives each its own result", async () => {
      let commands: string[] = [];
      const { twice } = route((mark) => onClient(async (client) => {
        const texts = ["BEGIN", "SELECT 1", "ROLLBACK", "SELECT 1", "BEGIN", insert(mark), "COMMIT", "SELECT 1"];
        commands = (await Promise.all(texts.map((text) => client.query(text)))).map(({ command }) => command);
      }));
      assert.deepEqual(await twice(), ONCE);
      assert.equal(commands.join(), "BEGIN,SELECT,ROLLBACK,SELECT,BEGIN,INSERT,COMMIT,SELECT");
    });

    it("spends the key in a transaction that outer code has begun and commits", async () => {
      const client = await db.pool.connect();
      let commit!: () => void;
      await client.query("BEGIN");
      const committed = new Promise<void>((resolve) => (commit = resolve)).then(() => client.query("COMMIT")).finally(() => client.release());
      assert.deepEqual(await route((mark) => client.query(insert(mark)).then(() => (commit(), committed))).twice(), ONCE);
    });

    it("sends the ROLLBACK of a shared transaction whose first request has lost its key", () => onClient(async (client) => {
      await client.query("BEGIN");
      const second = route(() => client.query("SELECT 1").finally(() => client.query("ROLLBACK")));
      const sendSecond = AsyncResource.bind(second.send);
      await route(async (mark) => {
        await client.query(insert(mark));
        await apart(() => db.pool.query("DELETE FROM idempotency.keys WHERE key = $1", [mark]));
        await sendSecond();
      }, { pool: db.pool, onError() {} }).send();
      const { rows } = await client.query("SELECT pg_current_xact_id_if_assigned() AS id");
      await client.query("ROLLBACK");
      assert.deepEqual([second.errors.length, rows], [1, [{ id: null }]]);
    }));

    it("spends the key for a write to another database, and not for a read", async (t) => {
      const other = pgPool({});
      t.after(() => other.end());
      assert.equal((await route(() => other.query("SELECT 1")).twice()).runs, 2);
      assert.deepEqual(await route(() => other.query("SELECT pg_current_xact_id()")).twice(), { ...ONCE, rows: 0 });
    });

    for (const level of ["repeatable read", "serializable"]) {
      it(`commits at ${level} after a renewal, and beside another transaction`, async () => {
        const renewal = (key: string) => apart(() => db.value<string>("SELECT lease_expires_at::text FROM idem_lookup($1, 'alice')", key));
        const write = (mark: string, meanwhile: () => Promise<unknown>) => onClient(async (client) => {
          await client.query(`BEGIN ISOLATION LEVEL ${level}`);
          await client.query(insert(mark));
          await meanwhile();
          await client.query("COMMIT");
        });
        assert.deepEqual(await route((mark) => write(mark, async () => {
          const before = await renewal(mark);
          await until("it is renewed", async () => (await renewal(mark)) !== before);
        }), { pool: db.pool, lease: "600ms" }).twice(), ONCE);
        assert.deepEqual(await route((mark) => Promise.all([1, 2, 3].map(() => write(mark, async () => {})))).twice(), { ...ONCE, rows: 3 });
      });
    }

    it("spends the key if a wrapper of the library has hidden a commit", async (t) => {
      const write = (mark: string) => db.pool.query("INSERT INTO work (mark) VALUES ($1)", [mark]);
      assert.deepEqual(await route(write).twice(), ONCE);
      const { submit } = pg.Query.prototype;
      t.mock.method(pg.Query.prototype, "submit", function (this: { values?: unknown[] }, connection: pg.Connection) {
        this.values &&= [...this.values];
        return submit.call(this, connection);
      });
      assert.deepEqual(await route(write).twice(), { ...ONCE, errors: 1 });
    });

    it("answers while a statement is still under way, and then stores that answer", { timeout: 60_000 }, () => onClient(async (locker) => {
      let late!: Promise<unknown>;
      const waiters = () => apart(() => db.value<number>("SELECT count(*)::integer FROM pg_stat_activity WHERE usename = user AND wait_event = 'advisory'"));
      const { key, send } = route((mark) => {
        late = db.pool.query("INSERT INTO work (mark) SELECT $1 FROM pg_advisory_xact_lock(1)", [mark]);
        return until("it waits", async () => await waiters() > 0);
      });
      await locker.query("SELECT pg_advisory_lock(1)");
      assert.deepEqual([(await send()).status, (await send()).status], [500, 409]);
      await locker.query("SELECT pg_advisory_unlock(1)");
      await late;
      await until("it is stored", async () => (await send()).headers.has("Idempotent-Replayed"));
      assert.equal(await db.rows(key), 1);
    }));

    it("commits a write that waits for another commit while a failure is answered", { timeout: 60_000 }, async () => {
      const [reader, writer] = [await db.pool.connect(), await db.pool.connect()];
      let commits!: Promise<unknown>;
      const { key, send } = route(async (mark) => {
        await reader.query("BEGIN");
        // Its query runs at the commit, which is then slow although it writes nothing.
        await reader.query("DECLARE slow CURSOR WITH HOLD FOR SELECT pg_sleep(0.4)::text");
        await writer.query("BEGIN");
        await writer.query(insert(mark));
        commits = Promise.all([reader.query("COMMIT"), sleep(200).then(() => writer.query("COMMIT"))]);
        await sleep(50);
      });
      await send();
      await commits;
      for (const client of [reader, writer]) client.release(true);
      await until("a retry is answered", async () => (await send()).headers.has("Idempotent-Replayed"));
      assert.equal(await db.rows(key), 1);
    });

    it("takes the key again for a write that comes after a failure was answered, or refuses it if a retry has the key", async () => {
      for (const retriesFirst of [false, true]) {
        let goOn!: () => void;
        let late: Promise<unknown> | undefined;
        const { key, send } = route((mark) => {
          if (late) return db.pool.query(insert(mark));
          late = new Promise<void>((resolve) => (goOn = resolve)).then(() => db.pool.query(insert(mark)));
          return Promise.resolve();
        }, { pool: db.pool, lease: "1 hour" });
        await send();
        if (retriesFirst) await send();
        goOn();
        await (retriesFirst ? assert.rejects(late!, { name: "LeaseLost" }) : late);
        await send();
        assert.deepEqual([(await lookup(db.pool, { key, scope: "alice" })).status, await db.rows(key)], [retriesFirst ? "completed" : "interrupted", 1]);
      }
    });
  });

  for (const max of [1, 2]) {
    it(`follows a transaction that is sent as text to ${max} of postgres.js's connections, and later statements as before`, async (t) => {
      const driver = drivers.postgres({ ...db.address, max });
      t.after(() => driver.close());
      const { twice } = route(async (mark) => {
        const texts = ["BEGIN", insert(mark), "COMMIT"];
        for (const text of max === 1 ? texts : [texts.join(";")]) await driver.run(driver.root, text);
      }, sourceOf(driver));
      assert.deepEqual([await twice(), (await route(() => driver.outside(), sourceOf(driver)).twice()).runs], [ONCE, 2]);
    });
  }

  it("refuses a library whose commits it cannot see", async () => {
    const driver = drivers.prisma(db.address);
    assert.throws(() => route(async () => {}, sourceOf(driver)), /sees only the commits of node-postgres and postgres.js/);
    await driver.close();
  });
});
