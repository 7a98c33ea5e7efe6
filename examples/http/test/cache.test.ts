// What is particular to Redis. The chaos test runs with it too.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { assertFirst, assertMismatch, assertReplay, json, type Reply, until } from "../../../clients/suite/src/http.ts";
import { Shop } from "./support/shop.ts";

describe("the cache", () => {
  const shop = new Shop({ cached: true });
  const redis = shop.redis!;
  const entries = (): Promise<string[]> => redis.command("KEYS", "*");

  // A slow Redis counts as a miss, so on a busy machine a hit can take several tries.
  function untilRedisReplays(key: string, first: Reply): Promise<void> {
    const replayed = (): Promise<string> => shop.db.value("SELECT replayed FROM idem_stats()");
    return until("a replay comes from Redis", async () => {
      const before = await replayed();
      assertReplay(await shop.call({ key }), first);
      return (await replayed()) === before;
    });
  }

  it("is filled after the commit, for a minute at most", async () => {
    const blocker = await shop.db.pool.connect();
    await blocker.query(`
      CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
      CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON payments INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION stall();
      SELECT pg_advisory_lock(1)`);
    const pending = shop.call({ key: "first" });
    const committing = "pg_stat_activity WHERE datname = current_database() AND query = 'COMMIT' AND wait_event = 'advisory'";
    await until("the commit stalls", async () => (await shop.db.count(committing)) > 0);
    assert.equal((await shop.call({ key: "first" })).status, 409);
    assert.deepEqual(await entries(), []);
    blocker.release(true);

    await untilRedisReplays("first", assertFirst(await pending));
    const [end] = await Promise.all((await entries()).map((name) => redis.command("PEXPIRETIME", name)));
    assert.ok(Number(end) <= Date.now() + 60_000);
  });

  const nothing = (): void => {};
  const troubles: Record<string, [cause: () => unknown, cure: () => unknown]> = {
    flushed: [() => redis.command("FLUSHALL"), nothing],
    killed: [() => redis.process.kill(), () => redis.start()],
    frozen: [() => redis.process.signal("SIGSTOP"), () => redis.process.signal("SIGCONT")],
    full: [() => redis.command("CONFIG", "SET", "maxmemory", "1"), () => redis.command("CONFIG", "SET", "maxmemory", "0")],
    garbled: [async () => redis.command("MSET", ...(await entries()).flatMap((name) => [name, "{}"])), nothing],
    "down when the service starts": [
      () => Promise.all([redis.process.kill(), shop.service.process.kill()]).then(() => shop.service.start()),
      () => redis.start(),
    ],
  };
  for (const [i, [trouble, [cause, cure]]] of Object.entries(troubles).entries()) {
    it(`changes no answer when Redis is ${trouble}, and recovers`, async () => {
      const [before, during] = [`before-${i}`, `during-${i}`];
      const payments = await shop.paymentsDuring(async () => {
        const first = assertFirst(await shop.call({ key: before }));
        await untilRedisReplays(before, first);

        await cause();
        assertReplay(await shop.call({ key: before }), first);
        assertMismatch(await shop.call({ key: before, body: '{"amount": 1}' }));
        const second = assertFirst(await shop.call({ key: during }));
        assertReplay(await shop.call({ key: during }), second);

        await cure();
        await untilRedisReplays(before, first);
        await untilRedisReplays(during, second);
      });
      assert.equal(payments, 2);
    });
  }
});

describe("the cache with a short time to live", () => {
  const shop = new Shop({ cached: true, ttl: "500ms" });

  it("forgets a key when PostgreSQL does", async () => {
    // A payment's own key has given out a step key, and so outlasts the ttl.
    const payment = json(assertFirst(await shop.call({ key: "payment" })));
    const receipt = { key: "brief", path: `/payments/${String(payment.id)}/receipts` };
    const first = assertFirst(await shop.call(receipt));
    await shop.db.untilKeyIs("absent", "brief");
    assert.notDeepEqual(assertFirst(await shop.call(receipt)).body, first.body);
  });
});
