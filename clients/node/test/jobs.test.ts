// What once and leased do on any driver. drivers.test.ts has what depends on the driver.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { describe, it } from "node:test";
import {
  apart, completeAbandoned, InProgress, Interrupted, InvalidInput, KeyReused, type Lease, leased, LeaseLost, lookup, once,
  providerKey, spend, TransactionMisuse,
} from "idempotency-pg";
import pg from "pg";
import { until } from "../../suite/src/http.ts";
import { editions, testDatabase } from "./support/database.ts";
import { warningsOf } from "./support/warnings.ts";

type Work = (lease: Lease<pg.ClientBase>) => unknown;

const never = (): never => assert.fail("the work ran");
const fail = (): never => {
  throw new RangeError("on purpose");
};

function form(...fields: [string, string | File][]): FormData {
  const data = new FormData();
  for (const [name, value] of fields) data.append(name, value);
  return data;
}

class Money {
  readonly #cents = 1;
  get cents(): number {
    return this.#cents;
  }
}

for (const edition of editions) describe(`jobs on the ${edition} edition`, () => {
  const db = testDatabase(edition);
  const { pool } = db;

  function job() {
    const key = randomUUID();
    const name = { key, scope: "jobs", timeoutMs: 180_000 };
    const write = (tx: Pick<pg.Pool, "query"> = pool): Promise<unknown> => tx.query("INSERT INTO work (mark) VALUES ($1)", [key]);
    return {
      name,
      options: { ...name, lease: "1h" },
      write,
      rows: () => db.rows(key),
      stored: () => db.value("SELECT checkpoint FROM idem_lookup($1, 'jobs')", key),
      untilRenewed: async () => {
        const end = () => db.value<string>("SELECT lease_expires_at::text FROM idem_lookup($1, 'jobs')", key);
        const before = await end();
        await until("the lease is renewed", async () => (await end()) !== before);
      },
      untilAbandoned: () => until("the lease runs out", async () => (await lookup(pool, name)).status === "abandoned"),
    };
  }

  describe("once", () => {
    const file = (content: string): File => new File([content], "a.txt");
    const requests: Record<string, [first: unknown, same: unknown, ...others: unknown[]]> = {
      "a form": [
        form(["a", "1"], ["a", "2"], ["b", "3"], ["$ACTION_ID_1", ""]), form(["b", "3"], ["a", "1"], ["a", "2"]),
        form(["a", "2"], ["a", "1"], ["b", "3"]), form(), {},
      ],
      "a file in a form": [form(["f", file("1")]), form(["f", file("1")]), form(["f", file("2")])],
      "a query": [new URLSearchParams("a=1&b=2"), new URLSearchParams("b=2&a=1"), new URLSearchParams("a=2&b=2")],
      "a Map": [{ m: new Map([["a", 1]]) }, { m: new Map([["a", 1]]) }, { m: new Map([["a", 2]]) }],
      "a Set": [[new Set([1])], [new Set([1])], [new Set([2])]],
      "a number that JSON lacks": [Infinity, Infinity, -Infinity, null],
    };
    for (const [what, [first, same, ...others]] of Object.entries(requests)) {
      it(`compares ${what}`, async () => {
        const { name } = job();
        assert.equal(await once(pool, { ...name, request: first }, () => {}), true);
        assert.equal(await once(pool, { ...name, request: same }, never), false);
        for (const request of others) await assert.rejects(once(pool, { ...name, request }, never), KeyReused);
      });
    }

    it("refuses a request whose contents it cannot see", async () => {
      for (const request of [{ amount: new Money() }, Promise.resolve(1), new ArrayBuffer(1), new Headers(), 1n, never]) {
        await assert.rejects(once(pool, { ...job().name, request }, never), InvalidInput);
      }
    });

    it("gives the first result to every repeat, even to those that come at once", async () => {
      const { name, write, rows } = job();
      const work = (tx: pg.ClientBase) => write(tx).then(() => ({ id: randomUUID(), at: new Date(0) }));
      const all = await Promise.all([1, 2, 3].map(() => once.withResult(pool, name, work)));
      assert.deepEqual(all.map(({ replayed }) => replayed).sort(), [false, true, true]);
      for (const { result } of all) assert.deepEqual(result, { id: all[0]!.result.id, at: "1970-01-01T00:00:00.000Z" });
      assert.deepEqual([await once(pool, name, never), await rows()], [false, 1]);
    });

    it("has no result for a key that was spent without one, and commits nothing with one that it cannot store", async () => {
      const { name, write, rows } = job();
      await assert.rejects(once.withResult(pool, name, (tx) => write(tx).then(() => new Map())), InvalidInput);
      assert.equal(await once(pool, name, write), true);
      assert.deepEqual([await once.withResult(pool, name, never), await rows()], [{ result: undefined, replayed: true }, 1]);
    });

    it("does not take over an abandoned lease", async () => {
      const { name, options } = job();
      await assert.rejects(leased(pool, options, fail), RangeError);
      await assert.rejects(once.withResult(pool, name, never), InProgress);
    });

    it("commits before a redirect goes on", async () => {
      const { name, write, rows } = job();
      const redirect = Object.assign(new Error("NEXT_REDIRECT"), { digest: "NEXT_REDIRECT;push;/orders/1;307;" });
      await assert.rejects(once(pool, name, (tx) => write(tx).then(() => Promise.reject(redirect))), redirect);
      assert.deepEqual([await once(pool, name, never), await rows()], [false, 1]);
    });
  });

  describe("a step", () => {
    it("passes on the keys of the vectors", async () => {
      const vectors = JSON.parse(readFileSync(new URL("../../suite/src/leased-vectors.json", import.meta.url), "utf8")) as string[][];
      for (const [scope, key, name, expected] of vectors) {
        const work: Work = async (lease) => {
          assert.equal(await lease.step(name!, (passed) => passed), expected);
          fail();
        };
        await assert.rejects(leased(pool, { scope: scope!, key: key!, lease: "1h" }, work), RangeError);
      }
    });

    it("gives every attempt the same result, and keeps those that ran side by side", async () => {
      const { name, options, write, rows, stored } = job();
      const odd = { z: "\0 \ud800", a: new Date(0) };
      const expected = ['{"z":"\\u0000 \\ud800","a":"1970-01-01T00:00:00.000Z"}', "null", "0"];
      async function steps(lease: Lease<pg.ClientBase>, call: (result: unknown) => unknown): Promise<void> {
        const results = await Promise.all([
          lease.step("odd", () => call(odd), (tx) => write(tx)),
          lease.step("__proto__", () => call(undefined)),
          lease.step("toString", () => call(0)),
        ]);
        assert.deepEqual(results.map((result) => JSON.stringify(result)), expected);
      }
      await assert.rejects(leased(pool, options, (lease) => steps(lease, (result) => result).then(fail)), RangeError);
      const texts = Object.fromEntries(["odd", "__proto__", "toString"].map((step, i) => [step, expected[i]]));
      assert.deepEqual(await stored(), { "idempotency-pg": 1, "steps": texts });
      await leased(pool, options, (lease) => steps(lease, never).then(() => "done"));
      const { status, attempt, result, steps: left } = await lookup(pool, name);
      assert.deepEqual([status, attempt, result, left, await rows()], ["completed", 2, "done", {}, 1]);
    });

    it("lives beside a checkpoint, which stays plain without it", async () => {
      const { name, options, stored } = job();
      const attempt = (work: (lease: Lease<pg.ClientBase>) => Promise<unknown>): Promise<void> =>
        assert.rejects(leased(pool, options, (lease) => work(lease).then(fail)), RangeError);
      const lookalike = { "idempotency-pg": 1, "steps": { a: "1" } };
      await attempt((lease) => lease.save(lookalike));
      assert.deepEqual((await lookup(pool, name)).checkpoint, lookalike);
      await attempt((lease) => lease.save({ page: 3 }));
      assert.deepEqual(await stored(), { page: 3 });
      await attempt((lease) => lease.step("a", () => 2));
      const { result } = await leased(pool, options, async (lease) => [lease.checkpoint, await lease.step("a", never)]);
      assert.deepEqual(result, [{ page: 3 }, 2]);
    });

    it("is named in the error for a result that cannot be stored", async () => {
      const cycle: unknown[] = [];
      cycle.push(cycle);
      for (const result of [1n, NaN, cycle, { ids: new Set([1]) }, new Response(), never, "x".repeat(17_000_000)]) {
        await assert.rejects(leased(pool, job().options, (lease) => lease.step("charge", () => result)),
          { name: "InvalidInput", message: /^the result of the step "charge" cannot be stored/ });
      }
    });

    const misuses: Record<string, [Work, RegExp]> = {
      "comes twice": [(lease) => lease.step("a", () => 1).then(() => lease.step("a", never)), /"a" came twice/],
      "comes after the finish": [(lease) => lease.finish(() => 1).then(() => lease.step("a", never)), /after the finish/],
      "comes inside writes": [(lease) => lease.step("a", () => 1, () => lease.step("b", never)), /inside a lease's writes/],
      "is not awaited": [(lease) => void lease.step("a", () => new Promise(() => {})).catch(() => {}), /"a" is still running/],
    };
    for (const [what, [work, message]] of Object.entries(misuses)) {
      it(`is refused if it ${what}`, () => assert.rejects(leased(pool, job().options, work), { name: "TransactionMisuse", message }));
    }

    it("may be tried again after its call has thrown", async () => {
      const { result } = await leased(pool, job().options, (lease) => lease.step("a", fail).catch(() => lease.step("a", () => 1)));
      assert.equal(result, 1);
    });
  });

  describe("a lease", () => {
    it("is renewed from its start", async () => {
      const { options, untilRenewed } = job();
      await leased(pool, { ...options, lease: "600ms" }, untilRenewed);
    });

    it("takes no connection for a renewal while a step's writes have locked the key", async (t) => {
      const pair = new pg.Pool({ ...db.address, max: 2, connectionTimeoutMillis: 20_000 });
      t.after(() => pair.end());
      await leased(pair, { ...job().options, lease: "30ms" }, (lease) => lease.step("a", () => 1, async (tx) => {
        await tx.query("SELECT pg_sleep(0.1)");
        await pair.query("SELECT 1");
      }));
    });

    it("does not collide with its own renewal in a finish with a stricter isolation level", async () => {
      const { options, write, rows } = job();
      await leased(pool, { ...options, lease: "30ms", renewForMs: Infinity, isolation: "repeatable read" }, (lease) =>
        lease.finish((tx) => write(tx).then(() => tx.query("SELECT pg_sleep(0.3)")).then(() => 1)));
      assert.equal(await rows(), 1);
    });

    it("never repeats the writes of a step whose COMMIT got no answer", async (t) => {
      const { options, write, rows, name } = job();
      const own = new pg.Pool(db.address).on("error", () => {});
      t.after(() => own.end());
      const unanswered = async (tx: pg.ClientBase): Promise<void> => {
        await write(tx);
        const { stream } = (tx as pg.Client).connection;
        stream.removeAllListeners("data");
        void until("it has committed", async () => (await lookup(pool, name)).steps.a === 1).finally(() => stream.destroy());
      };
      await assert.rejects(leased(own, options, async (lease) => {
        await lease.step("a", () => 1, unanswered).catch(() => lease.step("b", () => 2));
        fail();
      }));
      await leased(own, options, (lease) => lease.step("a", () => 1, (tx) => write(tx)));
      assert.equal(await rows(), 1);
    });

    it("runs out after renewForMs, and its former owner then saves no step", async () => {
      const { options, write, rows, untilAbandoned } = job();
      await assert.rejects(leased(pool, { ...options, lease: "90ms", renewForMs: 100 }, async (lease) => {
        await untilAbandoned();
        await leased(pool, { ...options, wait: "2min" }, () => {});
        await lease.step("a", () => 1, (tx) => write(tx));
      }), LeaseLost);
      assert.equal(await rows(), 0);
    });

    it("refuses a write outside its steps and its finish", async () => {
      const { options, write, rows } = job();
      await assert.rejects(leased(pool, options, () => write()), TransactionMisuse);
      assert.equal(await rows(), 0);
    });

    it("is renewed while the application fills its pool", async (t) => {
      const single = new pg.Pool({ ...db.address, max: 1 });
      t.after(() => single.end());
      const { options, untilRenewed } = job();
      await leased(single, { ...options, lease: "600ms" }, async () => {
        const client = await single.connect();
        await untilRenewed().finally(() => client.release());
      });
    });

    it("takes 100 steps, and refuses one more before its call", async () => {
      await assert.rejects(leased(pool, job().options, async (lease) => {
        for (let i = 0; i < 100; i++) await lease.step(String(i), () => i);
        await lease.step("one more", never);
      }), { name: "InvalidInput", message: /"one more" is past the limit of 100 steps/ });
    });

    it("gives providerKey the step's key from anywhere below it, and then keeps the key for providerTtl", async () => {
      const days = async (name: { key: string; scope: string }) => Math.round(((await lookup(pool, name)).expiresAt!.getTime() - Date.now()) / 864e5);
      const [asking, short, plain] = [job(), job(), job()];
      await leased(pool, asking.options, async (lease) => {
        const inWrites = await lease.step("a", (key) => key, async () => assert.ok(await providerKey("b")));
        assert.deepEqual([await providerKey("a"), await apart(() => providerKey("a"))], [inWrites, inWrites]);
      });
      await leased(pool, { ...short.options, providerTtl: "3 days" }, (lease) => lease.finish(() => providerKey("a")));
      await leased(pool, plain.options, () => {});
      assert.deepEqual([await days(asking.name), await days(short.name), await days(plain.name)], [60, 3, 1]);
      assert.equal(await providerKey("a"), undefined);
      for (const call of [() => providerKey("a"), spend]) await assert.rejects(once(pool, job().name, call), /needs a lease/);
    });

    it("is interrupted if it fails after spend, and no job runs it again", async () => {
      const { name, options } = job();
      await assert.rejects(leased(pool, options, () => spend().then(fail)), RangeError);
      assert.equal((await lookup(pool, name)).status, "interrupted");
      await assert.rejects(leased(pool, options, never), Interrupted);
      await assert.rejects(once.withResult(pool, name, never), Interrupted);
      await assert.rejects(once(pool, name, never), InProgress);
    });
  });

  describe("completeAbandoned", () => {
    it("runs a job from its request and its steps, the longest abandoned first", async () => {
      const [kind, jobs] = [randomUUID(), [job(), job()]];
      for (const [n, { options }] of jobs.entries()) {
        await assert.rejects(leased(pool, { ...options, kind, request: { n } }, (lease) => lease.step("a", () => n).then(fail)), RangeError);
      }
      const errors: unknown[] = [];
      const run = (work: Work) => completeAbandoned(pool, { kind, lease: "1h", limit: 1, onError: (error) => errors.push(error) }, work);
      assert.deepEqual(await run(fail), { completed: 0, failed: 1, overdue: 0 });
      assert.match(String(errors), new RegExp(`${jobs[0]!.name.key}.*on purpose`));
      assert.deepEqual(await run(async (lease) => [lease.key, lease.request, await lease.step("a", never)]), { completed: 1, failed: 0, overdue: 0 });
      assert.deepEqual((await lookup(pool, jobs[1]!.name)).result, [jobs[1]!.name.key, { n: 1 }, 1]);
    });

    it("leaves alone a key that is older than maxAge, and names it", async () => {
      const [kind, { options }] = [randomUUID(), job()];
      await assert.rejects(leased(pool, { ...options, kind }, (lease) => lease.step("a", fail)), RangeError);
      const errors: unknown[] = [];
      const counts = await completeAbandoned(pool, { kind, lease: "1h", maxAge: "1 microsecond", onError: (error) => errors.push(error) }, never);
      assert.deepEqual(counts, { completed: 0, failed: 0, overdue: 1 });
      assert.match(String(errors), new RegExp(`older than maxAge.*${options.key}`));
    });

    it("leaves alone a key that was spent after it was listed", async () => {
      const [kind, first, second] = [randomUUID(), job(), job()];
      await assert.rejects(leased(pool, { ...first.options, kind }, (lease) => lease.save(1).then(fail)), RangeError);
      await assert.rejects(leased(pool, { ...second.options, kind }, (lease) => lease.save(1).then(fail)), RangeError);
      const counts = await completeAbandoned(pool, { kind, lease: "1h" }, async (lease: Lease<pg.ClientBase>) => {
        assert.equal(lease.key, first.name.key);
        await assert.rejects(leased(pool, second.options, () => spend().then(fail)), RangeError);
      });
      assert.deepEqual([counts, (await lookup(pool, second.name)).status], [{ completed: 1, failed: 0, overdue: 0 }, "interrupted"]);
    });

    it("needs only the grant that its error names", async (t) => {
      const [kind, role, { options }] = [randomUUID(), `${db.name}_job`, job()];
      const admin = new pg.Pool({ database: db.name });
      const own = new pg.Pool({ ...db.address, user: role });
      t.after(() => Promise.all([admin.end(), own.end()]));
      await admin.query(`CREATE ROLE ${role} LOGIN`);
      await pool.query(`GRANT USAGE ON SCHEMA idempotency TO ${role}`);
      await assert.rejects(leased(pool, { ...options, kind }, (lease) => lease.save(1).then(fail)), RangeError);

      const run = () => completeAbandoned(own, { kind, lease: "1h" }, () => {});
      const [grant] = /GRANT .* TO/.exec(await run().then(never, (error: Error) => error.message))!;
      await pool.query(`${grant} ${role}`);
      assert.deepEqual(await run(), { completed: 1, failed: 0, overdue: 0 });
      await assert.rejects(own.query("SELECT response_body FROM idempotency.keys"), { code: "42501" });
    });
  });

  if (edition === "C") {
    it("warns of leased inside a guarded transaction, and of an unknown option", async () => {
      const { name, options } = job();
      const warnings = await warningsOf(() => once(pool, { ...name, tll: "1h" } as typeof name, async () => {
        await assert.rejects(leased(pool, options, never), { name: "InProgress", message: /guard\.leased/ });
      }));
      assert.match(warnings, /"tll" is unknown.*\n.*inside a guarded transaction.*guard\.leased/);
    });
  }
});
