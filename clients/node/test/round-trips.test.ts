// Counts the round trips of the README's table, and shows that no request or response is in the SQL.
import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { describe, it, type TestContext } from "node:test";
import { guard, idempotency } from "idempotency-pg/fetch";
import { testDatabase } from "./support/database.ts";
import { type DriverName, drivers, sourceOf } from "./support/drivers.ts";

const ADDED: Record<DriverName, number> = {
  "pg": 0, "pg-pipeline": 0, "postgres": 0, "postgres3": 1, "drizzle-pg": 0, "drizzle-postgres": 0,
  "kysely": 2, "kysely-pipeline": 0, "knex": 0, "prisma": 2,
};
/** BEGIN, the handler's statement and COMMIT. */
const PLAIN = 3;

/** Passes on the server's answers only once the client has stopped writing, and counts those times. */
async function countingProxy(t: TestContext, port: number) {
  const seen = { roundTrips: 0, sent: Buffer.alloc(0) };
  const proxy = net.createServer((client) => {
    const server = net.connect(`${process.env.PGHOST}/.s.PGSQL.${process.env.PGPORT}`);
    let answered = true;
    client.on("data", (bytes: Buffer) => {
      if (answered) seen.roundTrips++;
      answered = false;
      seen.sent = Buffer.concat([seen.sent, bytes]);
    }).pipe(server);
    // Client and proxy share an event loop, so turns of that loop order them whatever the load.
    const later = (action: () => void, turns = 5): unknown => setImmediate(turns ? () => later(action, turns - 1) : action);
    server.on("data", (bytes: Buffer) => later(() => {
      answered = true;
      client.write(bytes);
    }));
    server.on("close", () => client.destroy()).on("error", () => {});
    client.on("error", () => server.destroy());
  }).listen(`${process.env.PGHOST}/.s.PGSQL.${port}`);
  await once(proxy, "listening");
  t.after(() => proxy.close());
  return seen;
}

/** The texts of the Parse and Query messages. */
function* statements(sent: Buffer): Generator<string> {
  for (let at = 0; at < sent.length; at += 1 + sent.readInt32BE(at + 1)) {
    if ("PQ".includes(sent.toString("latin1", at, at + 1))) yield sent.toString("utf8", at + 5, at + 1 + sent.readInt32BE(at + 1));
  }
}

describe("a new request", () => {
  const db = testDatabase("C");
  // These only name sockets in the cluster's folder.
  let port = 6000;

  for (const [name, added] of Object.entries(ADDED) as [DriverName, number][]) {
    it(`takes ${added} more round trips than a plain transaction with ${name}`, async (t) => {
      const seen = await countingProxy(t, ++port);
      const driver = drivers[name]({ ...db.address, port, max: 1 });
      t.after(() => driver.close());
      const guarded = guard(async (tx) => {
        await driver.run(tx, "INSERT INTO work (mark) VALUES ('')");
        return new Response("secret");
      }, { ...sourceOf(driver), scope: () => name });
      const send = async (key: string): Promise<void> => {
        const headers = { "Idempotency-Key": key, "Content-Type": "application/json" };
        assert.equal((await guarded(new Request("http://localhost/", { method: "POST", headers, body: '"secret"' }))).status, 200);
      };

      await send("connect");
      await send("prepare");
      Object.assign(seen, { roundTrips: 0, sent: Buffer.alloc(0) });
      await send("secret");
      assert.equal(seen.roundTrips, PLAIN + added);
      assert.ok(seen.sent.includes("secret"));
      assert.doesNotMatch([...statements(seen.sent)].join(), /secret|736563726574/);
    });
  }

  const UNDER_MIDDLEWARE: [DriverName, inTransaction: number, alone: number][] = [
    ["pg", 2, 2], ["pg-pipeline", 2, 2], ["knex", 2, 2], ["postgres", 2, 4], ["postgres3", 4, 6],
  ];
  for (const [name, inTransaction, alone] of UNDER_MIDDLEWARE) {
    it(`takes ${inTransaction} more under the middleware with ${name}, ${alone} for a lone statement, and none without a key`, async (t) => {
      const seen = await countingProxy(t, ++port);
      const driver = drivers[name]({ ...db.address, port, max: 1 });
      t.after(() => driver.close());
      const insert = async (on: unknown) => driver.run(on, "INSERT INTO work (mark) VALUES ('')");
      const application = idempotency(async (req) => {
        await (req.method === "POST" ? driver.transaction(insert) : insert(driver.root));
        return new Response("secret");
      }, { ...sourceOf(driver), scope: () => `${name} middleware`, lease: "1 hour" });
      async function count(method: string, key?: string): Promise<number> {
        Object.assign(seen, { roundTrips: 0, sent: Buffer.alloc(0) });
        assert.equal((await application(new Request("http://localhost/", { method, headers: key ? { "Idempotency-Key": key } : {} }))).status, 200);
        return seen.roundTrips;
      }

      await count("POST", "connect");
      await count("POST", "prepare");
      assert.deepEqual([await count("POST"), await count("PUT")], [PLAIN, 1]);
      assert.deepEqual([await count("POST", "a"), await count("PUT", "secret")], [PLAIN + inTransaction, 1 + alone]);
      assert.doesNotMatch([...statements(seen.sent)].join(), /secret|736563726574/);
    });
  }
});
