// A leased route whose service dies or freezes, and another service that takes over.
import assert from "node:assert/strict";
import { before, describe, it } from "node:test";
import { assertFirst, assertRefusal } from "./http.ts";
import { Customer, type Shop } from "./leased-shop.ts";
import { type Point, POINTS } from "./provider.ts";

/** One kill finds a request at every point, which spares a start of the service for each. */
export function killCases({ provider, first, second }: Shop): void {
  const atEveryPoint = (): [Point, Customer][] => POINTS.map((point) => [point, new Customer(provider)]);
  const [retrying, gone] = [atEveryPoint(), atEveryPoint()];

  before(async () => {
    const held = await Promise.all([...retrying, ...gone].map(([point, customer]) => customer.sendUpTo(first, point)));
    await first.kill();
    // The provider goes on with the calls that it has received.
    for (const { release } of held) release();
    assert.deepEqual(await Promise.all(held.map(({ reply }) => reply)), held.map(() => undefined));
  });

  /** A step whose result was saved is not called again. */
  async function assertCompleted(point: Point, customer: Customer): Promise<void> {
    await customer.assertServedOnce(second);
    const repeats = provider.callsOf(customer.mark).filter(({ repeated }) => repeated).map(({ action }) => action);
    assert.deepEqual(repeats, point === "capturing" ? ["capture"] : point.split(":").slice(0, -1));
  }

  describe("and the client retries", () => {
    for (const [point, customer] of retrying) {
      it(point, async () => {
        const reply = await customer.retry(second);
        assert.deepEqual([reply.status, reply.headers["idempotent-replayed"]], [201, point === "finished" ? "true" : undefined]);
        await assertCompleted(point, customer);
      });
    }
  });

  describe("and only the job comes", () => {
    it("shares the keys among three runs at once", async () => {
      const unfinished = gone.filter(([point]) => point !== "finished");
      for (const [, customer] of unfinished) await customer.untilAbandoned(second);
      const runs = await Promise.all([second.complete(), second.complete(), second.complete()]);
      assert.deepEqual(runs.map(({ failed }) => failed), [0, 0, 0]);
      assert.equal(runs.reduce((sum, { completed }) => sum + completed, 0), unfinished.length);
    });
    for (const [point, customer] of gone) it(point, () => assertCompleted(point, customer));
  });
}

export function frozenCase({ provider, first, second }: Shop): void {
  it("lets a frozen owner commit nothing when it wakes up after a takeover", async (t) => {
    // Not "capturing", where the owner has locked the key: that holds off a takeover until it wakes up or dies.
    const points: Point[] = ["begun", "charge:done", "capture:done", "captured", "finishing"];
    const customers = points.map(() => new Customer(provider, "/other"));
    const held = await Promise.all(customers.map((customer, i) => customer.sendUpTo(first, points[i]!)));
    first.signal("SIGSTOP");
    t.after(() => first.signal("SIGCONT"));
    const replies = await Promise.all(customers.map((customer) => customer.retry(second)));

    first.signal("SIGCONT");
    for (const { release } of held) release();
    for (const [i, customer] of customers.entries()) {
      assertRefusal((await held[i]!.reply)!, "in-progress");
      await customer.assertServedOnce(second, assertFirst(replies[i]!));
    }
  });
}
