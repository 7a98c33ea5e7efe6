// One charge for one order, whether the provider's memory is longer or shorter than ours.
import assert from "node:assert/strict";
import { it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertFirst, call, json, until } from "./http.ts";
import { Customer, type Shop } from "./leased-shop.ts";

const [LEASE_MS, TTL_MS, POOL_SIZE] = [2000, 1000, 5];

/** The job sees every user's keys, so nothing else may run beside these. */
export function providerCases({ provider, first, second }: Shop): void {
  it("replays past the ttl, since the provider still remembers the step key", async () => {
    const customer = new Customer(provider, "/expiring");
    const reply = assertFirst(await customer.send(first));
    await sleep(TTL_MS * 1.2);
    await customer.assertServedOnce(first, reply);
  });

  it("stops completing a key before the provider forgets it, and reports it", async () => {
    async function complete(maxAge: number): Promise<unknown[]> {
      const counts = json(assertFirst(await call(first.url, { path: "/complete", headers: { "X-Max-Age": maxAge } }), 200));
      return [counts.completed, counts.failed, counts.overdue];
    }
    const customer = new Customer(provider);
    provider.failAfterCharging(customer.mark);
    assertFirst(await customer.send(first), 500);
    assert.deepEqual(await complete(3600), [0, 1, 0]);

    await sleep(1100);
    provider.forget(customer.mark);
    const [completed, failed, overdue] = await complete(1);
    assert.deepEqual([completed, failed, Number(overdue) >= 1, provider.chargesOf(customer.mark).length], [0, 0, true, 1]);

    // This is what the limit prevents. It also leaves no key for the other cases' jobs.
    assert.deepEqual(await complete(3600), [1, 0, 0]);
    assert.equal(provider.chargesOf(customer.mark).length, 2);
  });

  it("keeps the lease while the application fills its pool", async (t) => {
    const customer = new Customer(provider, "/other");
    const slow = await customer.sendUpTo(first, "charge:asked");
    const marks = Array.from({ length: POOL_SIZE }, (_, i) => `${customer.mark}-${i}`);
    const holds = marks.map((mark) => provider.hold(mark, "occupied"));
    const release = (): void => [...holds, slow].forEach((hold) => hold.release());
    t.after(release);
    const others = marks.map((body) => call(first.url, { path: "/occupy", body, headers: { "Content-Type": "text/plain" } }));
    await Promise.race([Promise.all(holds.map(({ reached }) => reached)), ...others.map(async (other) => assert.fail((await other).body.toString()))]);

    await sleep(LEASE_MS * 1.2);
    await until("the lease is renewed", async () => (await customer.lookup(second)).status === "in_progress");
    release();
    await customer.assertServedOnce(first, assertFirst((await slow.reply)!));
  });
}
