// The leased service under test, and its customers.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before } from "node:test";
import { assertFirst, assertReplay, call, type Call, json, type Reply, until } from "./http.ts";
import { type Command, ServiceProcess } from "./process.ts";
import { type Hold, type Point, Provider } from "./provider.ts";

export class Service extends ServiceProcess {
  /** Runs the job that completes abandoned keys. */
  async complete(): Promise<{ completed: number; failed: number }> {
    const { completed, failed } = json(assertFirst(await call(this.url, { path: "/complete" }), 200));
    return { completed: completed as number, failed: failed as number };
  }
}

/** One order of one user, with the key "key". */
export class Customer {
  readonly mark = randomUUID();
  private readonly user = randomUUID();

  constructor(
    private readonly provider: Provider,
    private readonly path = "/orders",
    private readonly amount = 100,
  ) {}

  send(service: Service, request: Call = {}): Promise<Reply> {
    const body = JSON.stringify({ mark: this.mark, amount: this.amount });
    return call(service.url, { key: "key", path: this.path, body, ...request, headers: { "X-User": this.user, ...request.headers } });
  }

  /** Sends the order, and waits until it has come to the point. `reply` is undefined if the service dies. */
  async sendUpTo(service: Service, point: Point): Promise<Hold & { reply: Promise<Reply | undefined> }> {
    const hold = this.provider.hold(this.mark, point);
    const reply = this.send(service).catch(() => undefined);
    const early = await Promise.race([hold.reached, reply.then((got) => `${got?.status} ${got?.body.toString()}`)]);
    assert.equal(early, undefined, `the request ended before the point ${point}: ${String(early)}`);
    return { ...hold, reply };
  }

  /** Retries as a client does, for as long as the key is in progress. */
  async retry(service: Service): Promise<Reply> {
    let reply!: Reply;
    await until("a retry is let in", async () => (await this.lookup(service)).status !== "in_progress"
      && (reply = await this.send(service)).status !== 409);
    return reply;
  }

  async lookup(service: Service): Promise<Record<string, unknown>> {
    const headers = { "X-User": this.user, "X-Key": "key" };
    return json(assertFirst(await call(service.url, { method: "GET", path: "/lookup", headers }), 200));
  }

  untilAbandoned(service: Service): Promise<void> {
    return until("the lease runs out", async () => (await this.lookup(service)).status === "abandoned");
  }

  /** How many orders and how many records of a capture the database has. */
  async rows(service: Service): Promise<number[]> {
    return Promise.all([this.mark, `${this.mark}-captured`].map(async (mark) =>
      Number(assertFirst(await call(service.url, { method: "GET", path: "/work", headers: { "X-Mark": mark } }), 200).body)));
  }

  /** There is one charge, one capture and one order, and a late retry replays the response that names them. */
  async assertServedOnce(service: Service, first?: Reply): Promise<void> {
    assert.deepEqual(await this.rows(service), [1, 1]);
    const calls = this.provider.callsOf(this.mark);
    assert.deepEqual(calls.filter(({ repeated }) => !repeated).map(({ action }) => action), ["charge", "capture"]);

    const late = await this.send(service);
    assert.deepEqual([late.status, late.headers["idempotent-replayed"]], [201, "true"], late.body.toString());
    assert.match(late.headers["content-type"]!, /^application\/json/);
    assert.deepEqual([json(late).charge], this.provider.chargesOf(this.mark));
    if (first) assertReplay(late, first);
    assert.deepEqual(this.provider.callsOf(this.mark), calls);
  }
}

export interface Shop {
  provider: Provider;
  /** The second takes over when the first dies or freezes. */
  first: Service;
  second: Service;
}

/** For the length of the enclosing suite. The second service starts only if it has a command. */
export function openShop(first: Command, second?: Command): Shop {
  const provider = new Provider();
  const shop = { provider, first: new Service(), second: new Service() };
  before(async () => {
    await provider.start();
    const variables = { PROVIDER_URL: provider.url };
    await Promise.all([shop.first.start(first, variables), second && shop.second.start(second, variables)]);
  });
  after(async () => {
    await Promise.all([shop.first.kill(), shop.second.kill()]);
    provider.close();
  });
  return shop;
}
