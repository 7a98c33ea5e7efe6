// A leased route while its service stays alive.
import assert from "node:assert/strict";
import { it } from "node:test";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, json } from "./http.ts";
import { Customer, type Service } from "./leased-shop.ts";
import { DECLINED, type Order, type Point, type Provider } from "./provider.ts";

export function routeCases(provider: Provider, service: Service): void {
  it("charges once, replays, and refuses as any guarded route does", async () => {
    const customer = new Customer(provider);
    assert.equal((await customer.lookup(service)).status, "absent");
    assertRefusal(await customer.send(service, { key: undefined }), "key-missing");
    const { release, reply } = await customer.sendUpTo(service, "charged");
    assertRefusal(await customer.send(service), "in-progress");
    const [id] = provider.chargesOf(customer.mark);
    assert.deepEqual(await customer.lookup(service), { status: "in_progress", steps: { charge: { id } } });
    release();
    await customer.assertServedOnce(service, assertFirst((await reply)!));
    assertMismatch(await customer.send(service, { body: "{}" }));
    assert.deepEqual(await customer.lookup(service), { status: "completed", steps: {} });
  });

  it("passes on a key of its own for each user and each step", async () => {
    const customers = [new Customer(provider), new Customer(provider)];
    for (const customer of customers) assertFirst(await customer.send(service));
    const keys = customers.flatMap(({ mark }) => provider.callsOf(mark).map(({ key }) => key));
    assert.equal(new Set(keys).size, 4);
    for (const key of keys) assert.match(key, /^[\da-f]{8}-[\da-f]{4}-8[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/);
  });

  it("stores a decline, which has no writes", async () => {
    const customer = new Customer(provider, "/orders", DECLINED);
    const first = assertFirst(await customer.send(service), 402);
    assertReplay(await customer.send(service), first);
    assert.deepEqual([provider.callsOf(customer.mark).length, await customer.rows(service)], [1, [0, 0]]);
  });

  it("replays the keys that the route stored with a lease after it has lost it, and the other way round", async () => {
    const plain = { headers: { "X-Plain": "1" } };
    const [leased, guarded] = [new Customer(provider), new Customer(provider)];
    const firsts = [assertFirst(await leased.send(service)), assertFirst(await guarded.send(service, plain))];
    assertReplay(await leased.send(service, plain), firsts[0]!);
    assertReplay(await guarded.send(service), firsts[1]!);
    assert.deepEqual(provider.callsOf(guarded.mark), []);
  });

  const failures: [Point, Order, status: number, steps: string[]][] = [
    ["charge:done", "throw", 500, []],
    ["capturing", "throw", 500, ["charge"]],
    ["captured", "busy", 503, ["capture", "charge"]],
    ["finishing", "throw", 500, ["capture", "charge"]],
    ["finishing", "busy", 503, ["capture", "charge"]],
  ];
  for (const [point, order, status, steps] of failures) {
    it(`releases the lease at once and keeps the steps after a ${status} at ${point}`, async () => {
      const customer = new Customer(provider, "/other");
      const { release, reply } = await customer.sendUpTo(service, point);
      release(order);
      assertFirst((await reply)!, status);
      const found = await customer.lookup(service);
      assert.deepEqual([found.status, Object.keys(found.steps as object).sort()], ["abandoned", steps]);
      assert.deepEqual(await customer.rows(service), [0, Number(steps.includes("capture"))]);
      assertMismatch(await customer.send(service, { body: "{}" }));

      await customer.assertServedOnce(service, assertFirst(await customer.send(service)));
      assert.equal(provider.callsOf(customer.mark).length, 2 + Number(steps.length < 2));
    });
  }

  it("sends the stored response if the handler throws after its finish", async () => {
    const customer = new Customer(provider);
    const { release, reply } = await customer.sendUpTo(service, "finished");
    release("throw");
    await customer.assertServedOnce(service, assertFirst((await reply)!));
  });
}

export function renewalCases(provider: Provider, service: Service): void {
  it("renews the lease during a slow call, but not past the limit", async () => {
    const customer = new Customer(provider, "/other");
    const slow = await customer.sendUpTo(service, "charge:asked");
    // This lease is as long and starts later, so the first would have run out before it.
    const unrenewed = new Customer(provider, "/brief");
    const late = await unrenewed.sendUpTo(service, "charge:asked");
    await unrenewed.untilAbandoned(service);
    assertRefusal(await customer.send(service), "in-progress");

    const first = assertFirst(await unrenewed.send(service));
    for (const { release } of [slow, late]) release();
    assertRefusal((await late.reply)!, "in-progress");
    await unrenewed.assertServedOnce(service, first);
    await customer.assertServedOnce(service, assertFirst((await slow.reply)!));
  });
}

export function crowdCase(provider: Provider, service: Service, size: number): void {
  it(`lets ${size} requests wait at the provider on a pool of five`, async () => {
    const customers = Array.from({ length: size }, () => new Customer(provider, "/other"));
    const waiting = await Promise.all(customers.map((customer) => customer.sendUpTo(service, "charge:asked")));
    for (const { release } of waiting) release();
    const replies = await Promise.all(waiting.map(({ reply }) => reply));
    for (const [i, customer] of customers.entries()) {
      assert.deepEqual([json(assertFirst(replies[i]!)).charge], provider.chargesOf(customer.mark));
      assert.deepEqual(await customer.rows(service), [1, 1]);
    }
  });
}

/** The job sees every user's keys, so nothing else may run beside these. */
export function jobCases(provider: Provider, service: Service): void {
  async function failedAt(point: Point, customer = new Customer(provider)): Promise<Customer> {
    const { release, reply } = await customer.sendUpTo(service, point);
    release("throw");
    assertFirst((await reply)!, 500);
    return customer;
  }

  it("completes only its own kind of work, and goes on past a key that fails", async () => {
    const [failing, sound] = [await failedAt("charged"), await failedAt("charged")];
    const others = await Promise.all(["/other", "/brief"].map((path) => failedAt("charged", new Customer(provider, path))));
    provider.hold(failing.mark, "capture:asked").release("throw");
    assert.deepEqual(await service.complete(), { completed: 1, failed: 1 });
    await sound.assertServedOnce(service);

    assert.deepEqual(await service.complete(), { completed: 1, failed: 0 });
    await failing.assertServedOnce(service);
    for (const other of others) assert.equal((await other.lookup(service)).status, "abandoned");
  });

  it("leaves alone a request that was refused before its first step, until its client sends it again", async () => {
    const customer = await failedAt("begun");
    assert.deepEqual(await service.complete(), { completed: 0, failed: 0 });
    await failedAt("begun", customer);
    assert.deepEqual(await service.complete(), { completed: 0, failed: 0 });
    assert.deepEqual(provider.callsOf(customer.mark), []);

    await failedAt("charge:done", customer);
    assert.deepEqual(await service.complete(), { completed: 1, failed: 0 });
    await customer.assertServedOnce(service);
  });
}
