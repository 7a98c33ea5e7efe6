// A database and the service, with or without Redis, for the length of a suite.
import { after, before } from "node:test";
import { call, type Call, type Reply, until } from "../../../../clients/suite/src/http.ts";
import { Database } from "./database.ts";
import { Redis, Service } from "./processes.ts";

export class Shop {
  readonly db = new Database();
  readonly redis?: Redis;
  readonly service: Service;

  constructor({ cached = false, ttl = "1h" } = {}) {
    this.redis = cached ? new Redis() : undefined;
    this.service = new Service({ PGDATABASE: this.db.name, REDIS: this.redis?.socket, KEY_TTL: ttl });
    before(async () => {
      await Promise.all([this.db.create(), this.redis?.start()]);
      await this.service.start();
      if (cached) await this.untilRedisIsUsed();
    });
    after(() => Promise.all([this.service.process.kill(), this.redis?.process.kill()]));
  }

  call({ user = "alice", ...request }: Call & { user?: string }): Promise<Reply> {
    const headers = { Authorization: `Bearer ${user}-token`, ...request.headers };
    return call(this.service.url, { path: "/payments", ...request, headers });
  }

  untilRedisIsUsed(): Promise<void> {
    return until("the service reaches Redis", async () => {
      await this.call({ key: "probe", path: "/payments/0/receipts" });
      return (await this.redis!.command<string>("CLIENT", "LIST")).includes("cmd=get");
    });
  }

  /** How many payments an action makes. */
  async paymentsDuring(action: () => Promise<unknown>): Promise<number> {
    const before = await this.db.count("payments");
    await action();
    return (await this.db.count("payments")) - before;
  }
}
