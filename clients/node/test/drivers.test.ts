// What each driver must do below HTTP: jobs, and the life of its connection.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it } from "node:test";
import {
  DatabaseUnavailable, forgetKeys, InProgress, install, InvalidInput, KeyReused, leased, LeaseLost, once,
  type OnceOptions, TransactionConflict, TransactionMisuse,
} from "idempotency-pg";
import { until } from "../../suite/src/http.ts";
import { editions, testDatabase } from "./support/database.ts";
import { type Driver, driverNames, drivers } from "./support/drivers.ts";

const never = (): never => assert.fail("the work ran");
const withLease = (options: OnceOptions) => ({ ...options, lease: "1h" });

for (const edition of editions) describe(`drivers on the ${edition} edition`, () => {
  const db = testDatabase(edition);
  before(async () => {
    await db.addRole("visitor");
    await db.pool.query(`CREATE TABLE deferred (mark text);
      GRANT INSERT ON work TO PUBLIC;
      CREATE FUNCTION note_role() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO public.work (mark) VALUES (NEW.mark || ' ' || current_user); RETURN NULL; END $$;
      CREATE CONSTRAINT TRIGGER note_role AFTER INSERT ON deferred INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_role()`);
  });

  // The editions differ in nothing that a driver sees.
  for (const name of edition === "C" ? driverNames : (["pg", "postgres", "prisma"] as const)) describe(name, () => {
    let driver: Driver;
    // With one connection, a test hangs if an earlier one has not given it back.
    before(() => (driver = drivers[name]({ ...db.address, max: 1 })));
    after(() => driver.close());

    function job() {
      const mark = randomUUID();
      const options = { key: mark, scope: "jobs", request: { text: '{"a": 1}' }, timeoutMs: 180_000 };
      const write = (tx: unknown): PromiseLike<number> => driver.write(tx, mark);
      return { mark, options, write, rows: () => db.rows(mark) };
    }

    it("runs once, with the fingerprint that a caller in SQL gets", async () => {
      const { mark, options, write, rows } = job();
      assert.deepEqual([await once(driver.source, options, write), await once(driver.source, options, never)], [true, false]);
      await assert.rejects(once(driver.source, { ...options, request: 1 }, never), KeyReused);
      assert.equal(await db.value("SELECT idem_once($1, $2, 'jobs')", mark, options.request), false);
      assert.equal(await rows(), 1);
    });

    it("tells a job that can never be stored", async () => {
      const { options } = job();
      const mistakes = [{ key: " " }, { key: "k".repeat(1025) }, { key: "\0" }, { key: "\ud800" }, { scope: "\ud800" },
        { request: "\0" }, { request: "\ud800" }];
      for (const mistake of mistakes) await assert.rejects(once(driver.source, { ...options, ...mistake }, never), InvalidInput);
      await assert.rejects(leased(driver.source, withLease(options), () => "\0"), InvalidInput);
    });

    const failures: Record<string, [work: (tx: unknown) => PromiseLike<unknown>, expected: object]> = {
      "an exception": [() => Promise.reject(new RangeError()), RangeError],
      "a deadlock": [(tx) => driver.run(tx, "SELECT fail('40P01')"), TransactionConflict],
      "a caught error": [
        (tx) => driver.run(tx, "INSERT INTO taken VALUES (1)").then(never, () => {}),
        { name: "TransactionMisuse", message: /caught a database error.*(duplicate key|23505)/s },
      ],
      "a ROLLBACK and an INSERT in one query": [
        (tx) => driver.run(tx, "/* ; */ rollback; INSERT INTO work (mark) VALUES ('escaped')"),
        { name: "TransactionMisuse", message: /its own ROLLBACK/ },
      ],
    };
    for (const [what, [work, expected]] of Object.entries(failures)) {
      it(`names the cause and leaves the key free after ${what}`, async () => {
        const { options, write, rows } = job();
        await assert.rejects(once(driver.source, options, (tx) => write(tx).then(() => work(tx))), expected);
        assert.deepEqual([await rows(), await db.rows("escaped")], [0, 0]);
        assert.equal(await once(driver.source, options, write), true);
      });
    }

    it("refuses the other branch of a failed Promise.all, while another job has the connection", async () => {
      const [failed, next] = [job(), job()];
      let late!: () => PromiseLike<unknown>;
      await assert.rejects(once(driver.source, failed.options, (tx) => {
        late = () => failed.write(tx);
        throw new RangeError();
      }), RangeError);
      await once(driver.source, next.options, async (tx) => {
        await assert.rejects(async () => late());
        await next.write(tx);
      });
      assert.deepEqual([await failed.rows(), await next.rows()], [0, 1]);
    });

    it("names the cause when the work waits for a second connection, and when the pool stays empty", async () => {
      const { options } = job();
      await once(driver.source, job().options, () =>
        assert.rejects(once(driver.source, { ...options, timeoutMs: 20 }, never), DatabaseUnavailable));
      // On a busy machine the time can run out before the work has started.
      await until("the work times out", async () => {
        const error: unknown = await once(driver.source, { ...options, timeoutMs: 100 }, () => driver.outside()).catch((e: unknown) => e);
        if (error instanceof DatabaseUnavailable) return false;
        assert.ok(error instanceof TransactionMisuse);
        assert.match(error.message, /second connection/);
        return true;
      });
      assert.equal(await once(driver.source, options, () => {}), true);
    });

    it("commits nothing after the loss of its connection, and recovers", async () => {
      const { options, write, rows } = job();
      await assert.rejects(once(driver.source, options, async (tx) => {
        await write(tx);
        await db.pool.query(`SELECT pg_terminate_backend(pid, 180000) FROM pg_stat_activity
                             WHERE datname = current_database() AND state = 'idle in transaction'`);
        for (let i = 0; i < 3; i++) await write(tx).then(undefined, () => {});
      }));
      assert.equal(await rows(), 0);
      assert.equal(await once(driver.source, options, write), true);
    });

    it("goes on from a checkpoint, and replays the result", async () => {
      const { options, write, rows } = job();
      await assert.rejects(leased(driver.source, withLease(options), async (lease) => {
        assert.deepEqual([lease.attempt, lease.checkpoint], [1, undefined]);
        await assert.rejects(leased(driver.source, withLease(options), never), InProgress);
        await assert.rejects(once(driver.source, options, never), InProgress);
        await lease.save('"step"', write);
        throw new RangeError();
      }), RangeError);
      const second = await leased(driver.source, withLease(options), (lease) => [lease.attempt, lease.checkpoint, new Date(0)]);
      assert.deepEqual(second, { result: [2, '"step"', "1970-01-01T00:00:00.000Z"], replayed: false });
      assert.deepEqual(await leased(driver.source, withLease(options), never), { ...second, replayed: true });
      assert.equal(await rows(), 1);
    });

    it("keeps a former owner from writing", async () => {
      const { options, write, rows } = job();
      await assert.rejects(leased(driver.source, { ...options, lease: "1ms" }, async (lease) => {
        await leased(driver.source, { ...withLease(options), wait: "2min" }, (successor) => successor.finish(write));
        await assert.rejects(lease.save(1, write), LeaseLost);
        await lease.finish(write);
      }), LeaseLost);
      assert.equal(await rows(), 1);
    });

    it("has the isolation level that it is given", async () => {
      const check = "SELECT fail('P0001') WHERE current_setting('transaction_isolation') <> 'serializable'";
      await once(driver.source, { ...job().options, isolation: "serializable" }, (tx) => driver.run(tx, check));
      await assert.rejects(once(driver.source, job().options, (tx) => driver.run(tx, check)));
      await assert.rejects(once(driver.source, { ...job().options, isolation: "; COMMIT" as never }, never), /isolation must be one of/);
    });

    it("finishes a lease under the work's own role and search_path, which a deferred trigger sees", async () => {
      const { mark, options } = job();
      await leased(driver.source, withLease(options), (lease) => lease.finish(async (tx) => {
        await driver.run(tx, `INSERT INTO deferred VALUES ('${mark}')`);
        await driver.run(tx, `SET LOCAL ROLE ${db.name}_visitor`);
        await driver.run(tx, "SET LOCAL search_path = pg_catalog");
      }));
      assert.equal(await db.rows(`${mark} ${db.name}_visitor`), 1);
    });

    it("installs again, and forgets keys", async () => {
      const { options } = job();
      await once(driver.source, options, () => {});
      await install(driver.source);
      assert.equal(await once(driver.source, options, never), false);
      await forgetKeys(driver.source);
      assert.equal(await once(driver.source, options, () => {}), true);
    });
  });
});
