// The code of README.md, which stands here word for word.
import assert from "node:assert/strict";
import { webcrypto as crypto } from "node:crypto";
import { readFileSync } from "node:fs";
import { describe, it } from "node:test";
import express from "express";
import { sendWithRetries } from "../src/client.ts";
import { guard, type Options, sendProblem } from "../src/guard.ts";
import { assertFirst, assertReplay, call, listen } from "./support/http.ts";
import { Shop } from "./support/shop.ts";

describe("the README", () => {
  const shop = new Shop();

  it("guards a route", async (t) => {
    const { pool } = shop.db;
    await pool.query("CREATE TABLE orders (id serial, customer text)");
    const app = express();
    const authenticate: express.RequestHandler = (_req, res, next) => {
      res.locals.user = "alice";
      next();
    };

    const options: Options = { pool, scope: (_req, res) => res.locals.user as string };

    app.post("/orders", authenticate, guard(async (db, { scope }) => {
      const { rows } = await db.query("INSERT INTO orders (customer) VALUES ($1) RETURNING id", [scope]);
      return Response.json(rows[0], { status: 201 });
    }, options));
    app.use(sendProblem);

    const server = await listen(app);
    t.after(server.close);
    const first = assertFirst(await call(server.url, { key: "order", path: "/orders" }));
    assertReplay(await call(server.url, { key: "order", path: "/orders" }), first);
    assert.deepEqual(await shop.db.value("SELECT array_agg(customer) FROM orders"), ["alice"]);
  });

  it("pays through the client", async () => {
    const url = `${shop.service.url}/payments`;

    const key = crypto.randomUUID();    // once for each purchase, not for each click
    const headers = { Authorization: "Bearer alice-token", "Content-Type": "application/json" };
    const response = await sendWithRetries(url, { key, headers, body: '{"amount": 100}' });

    assert.deepEqual(await response.json(), { id: "1", amount: 100, description: "" });
  });

  it("has no other code", () => {
    const unindented = (file: string): string =>
      readFileSync(new URL(file, import.meta.url), "utf8").replace(/^ +/gm, "");
    const blocks = unindented("../README.md").match(/(?<=^```ts\n).*?(?=^```)/gms)!;
    assert.deepEqual(blocks.filter((block) => !unindented("readme.test.ts").includes(block)), []);
  });
});
