// What is particular to this service. The shared suite in clients/suite tests the guard itself.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { describe, it } from "node:test";
import { assertFirst, assertReplay, type Call, json, type Reply, until } from "../../../clients/suite/src/http.ts";
import { Shop } from "./support/shop.ts";

function assertProblem(reply: Reply, status: number, detail: RegExp): void {
  assert.equal(assertFirst(reply, status).headers["content-type"], "application/problem+json");
  assert.match(String(json(reply).detail), detail);
}

const refused: Record<string, [Call, number, RegExp]> = {
  "a negative amount": [{ body: '{"amount": -1}' }, 400, /amount/],
  "an amount past 2^53": [{ body: '{"amount": 9007199254740993}' }, 400, /amount/],
  "a description that is no string": [{ body: '{"amount": 1, "description": []}' }, 400, /description/],
  "no media type": [{ headers: { "Content-Type": undefined } }, 415, /application\/json/],
  "a malformed path": [{ path: "/payments/%E9/receipts" }, 400, /decode/],
  "an oversized id": [{ path: `/payments/${"9".repeat(30)}/receipts` }, 404, /no such payment/],
  "an unknown path": [{ path: "/payment" }, 404, /no such route/],
};

describe("the service", () => {
  const shop = new Shop();
  const { db } = shop;
  const charges = (amount: number): Promise<number> => db.count("provider_charges WHERE amount = $1", amount);

  it("gives each user a charge and a list of their own", async () => {
    const request = { key: "shared", body: '{"amount": 11}' };
    const alices = assertFirst(await shop.call(request));
    const bobs = assertFirst(await shop.call({ ...request, user: "bob" }));
    assert.equal(await charges(11), 2);
    assert.deepEqual(json(await shop.call({ method: "GET", user: "bob" })), [json(bobs)]);
    assertProblem(await shop.call({ ...request, user: "nobody" }), 401, /bearer token/);
    const path = `/payments/${String(json(alices).id)}/receipts`;
    assertProblem(await shop.call({ key: "not-his", user: "bob", path }), 404, /no such payment/);
  });

  it("declines a large amount", async () => {
    assertProblem(await shop.call({ key: "declined", body: '{"amount": 5000000}' }), 402, /declined/);
  });

  for (const [i, [what, [request, status, detail]]] of Object.entries(refused).entries()) {
    it(`leaves the key free after ${what}`, async () => {
      assertProblem(await shop.call({ key: `typo-${i}`, ...request }), status, detail);
      assertFirst(await shop.call({ key: `typo-${i}` }));
    });
  }

  it("keeps any description as it came", async () => {
    const description = "\0 \ud800 😀 '); -- \\";
    const { id } = json(assertFirst(await shop.call({ key: "odd", body: JSON.stringify({ amount: 1, description }) })));
    assert.equal(await db.value("SELECT description FROM payments WHERE id = $1", id), description);
  });

  it("stores a receipt's bytes", async () => {
    const path = `/payments/${String(json(await shop.call({ key: "billed" })).id)}/receipts`;
    const receipt = { key: "receipt", path, headers: { "Content-Type": "application/pdf" }, body: randomBytes(50_000) };
    const first = assertFirst(await shop.call(receipt));
    assertReplay(await shop.call(receipt), first);
    assert.deepEqual(await db.value("SELECT array_agg(content) FROM receipts"), [receipt.body]);
  });

  async function receiptFor(key: string): Promise<Call> {
    return { key, path: `/payments/${String(json(await shop.call({ key: `for-${key}` })).id)}/receipts` };
  }

  it("stores nothing of either route when its commit fails", async () => {
    for (const [table, request] of Object.entries({ payments: { key: "deferred-1" }, receipts: await receiptFor("deferred-2") })) {
      const before = await db.count(table);
      await db.pool.query(`
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'secret'; END $$;
        CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON ${table} INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()`);
      assertProblem(await shop.call(request), 500, /^The request failed\. Retry it with the same key\.$/);
      assert.equal(await db.count(table), before);
      await db.pool.query("DROP FUNCTION fail CASCADE");
      // The job may have the payment at this moment.
      await until("a retry succeeds", async () => (await shop.call(request)).status === 201);
      assert.equal(await db.count(table), before + 1);
    }
  });

  it("frees a receipt's key after a crash, even if its connection is waiting for a lock", async () => {
    const request = await receiptFor("crash");
    const before = await db.count("receipts");
    await db.whileStalled(async (untilOneStalls) => {
      const lost = assert.rejects(shop.call(request), { code: "ECONNRESET" });
      await untilOneStalls();
      await shop.service.process.kill();
      await Promise.all([lost, shop.service.start(), db.untilKeyIs("absent", "crash")]);
    }, "receipts");
    assertFirst(await shop.call(request));
    assert.equal(await db.count("receipts"), before + 1);
  });

  const interruptions: Record<string, [amount: number, interrupt: (pending: Promise<Reply>) => Promise<unknown>]> = {
    "a crash": [12, (pending) => Promise.all([
      assert.rejects(pending, { code: "ECONNRESET" }),
      shop.service.process.kill().then(() => shop.service.start()),
    ])],
    "the loss of its connections": [13, async (pending) => {
      await db.pool.query(`SELECT pg_terminate_backend(pid, 180000) FROM pg_stat_activity
                           WHERE usename = 'payments_service' AND datname = current_database()`);
      assertProblem(await pending, 503, /^The database is unavailable\. Retry the request with the same key\.$/);
    }],
  };
  for (const [what, [amount, interrupt]] of Object.entries(interruptions)) {
    it(`completes a charged payment by itself after ${what}`, async () => {
      const request = { key: `stalled-${amount}`, body: JSON.stringify({ amount }) };
      await db.whileStalled(async (untilOneStalls) => {
        const pending = shop.call(request);
        await untilOneStalls();
        await interrupt(pending);
      });
      await until("the job has run", async () => (await db.count("payments WHERE amount = $1", amount)) > 0);
      const late = await shop.call(request);
      assert.deepEqual([late.status, late.headers["idempotent-replayed"]], [201, "true"]);
      assert.deepEqual([await charges(amount), await db.count("payments WHERE amount = $1", amount)], [1, 1]);
    });
  }
});
