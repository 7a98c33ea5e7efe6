// What the handler of a leased route may do in Node.js. The shared suite has the rest.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, before, describe, it, type TestContext } from "node:test";
import express from "express";
import Fastify from "fastify";
import { completeAbandoned, lookup, type RouteHandler } from "idempotency-pg";
import * as onExpress from "idempotency-pg/express";
import * as onFastify from "idempotency-pg/fastify";
import { guard } from "idempotency-pg/fetch";
import type pg from "pg";
import { assertFirst, assertReplay, call, listen, until } from "../../suite/src/http.ts";
import { testDatabase } from "./support/database.ts";
import { type Driver, driverNames, drivers, pgPool } from "./support/drivers.ts";

const created = (): Response => Response.json({}, { status: 201 });
const declined = (): Response => new Response(null, { status: 402 });
const never = (): never => assert.fail("the work ran");

describe("a leased route", () => {
  const db = testDatabase("C");
  const { pool } = db;
  const write = (tx: pg.ClientBase, mark: string): Promise<unknown> => tx.query("INSERT INTO work (mark) VALUES ($1)", [mark]);
  const collide = (tx: pg.ClientBase): Promise<unknown> => tx.query("INSERT INTO taken VALUES (1)");
  const disconnect = (tx: pg.ClientBase): Promise<unknown> => {
    (tx as pg.Client).connection.stream.destroy();
    return tx.query("SELECT 1");
  };

  /** The scope is also the mark and the kind. */
  function route(handler: RouteHandler<never>, more = {}) {
    const scope = randomUUID();
    const errors: unknown[] = [];
    const options = { pool, scope: () => scope, lease: "1h", kind: scope, onError: (error: unknown) => errors.push(error), ...more };
    const serve = guard.leased(handler as RouteHandler, options) as (req: Request) => Promise<Response>;
    return {
      scope,
      errors,
      send: (init: RequestInit = {}) => serve(new Request("http://shop/orders?a=1", { method: "POST", headers: { "Idempotency-Key": "k" }, ...init })),
      state: () => lookup(pool, { scope, key: "k" }),
      complete: (work: RouteHandler) => completeAbandoned(pool, { kind: scope, lease: "1h", onError: options.onError }, work),
    };
  }

  const redirect = Object.assign(new Error("NEXT_REDIRECT"), { digest: "NEXT_REDIRECT;replace;/orders/1;303;" });
  const handlers: Record<string, [RouteHandler, status: number, stored: boolean, rows: number, logged?: RegExp]> = {
    "catches a database error in its finish, and refuses": [
      (lease, { scope }) => lease.finish((tx) => write(tx, scope).then(() => collide(tx)).then(created, declined)), 402, true, 0,
    ],
    "catches a database error in its finish, and claims success": [
      (lease) => lease.finish((tx) => collide(tx).then(created, created)), 500, false, 0, /duplicate key/,
    ],
    "catches the failure of its finish, and refuses": [(lease) => lease.finish(collide).catch(declined), 402, true, 0],
    "catches the failure of its finish, and claims success": [(lease) => lease.finish(collide).catch(created), 500, false, 0, /duplicate key/],
    "catches the failure of a step's writes, and claims success": [
      (lease, { scope }) => lease.step("a", () => 1, collide).catch(() => lease.finish((tx) => write(tx, scope).then(created))),
      500, false, 0, /duplicate key/,
    ],
    "declines because a step could not be saved": [(lease) => lease.step("a", () => 1n).catch(declined), 500, false, 0, /the step "a"/],
    "declines because of a deadlock": [
      (lease) => lease.finish((tx) => tx.query("SELECT fail('40P01')")).catch(declined), 503, false, 0, /deadlock/,
    ],
    "declines because a step's writes lost their connection": [
      (lease) => lease.step("a", () => 1, disconnect).catch(declined), 503, false, 0, /unavailable/,
    ],
    "declines because its finish lost its connection after the writes": [
      (lease) => lease.finish((tx) => disconnect(tx).then(never, created)).catch(declined), 500, false, 0, /may have committed/,
    ],
    "does not await its finish": [(lease, { scope }) => void lease.finish((tx) => write(tx, scope).then(created)), 201, true, 1],
    "returns no response from its finish": [
      (lease, { scope }) => lease.finish((tx) => write(tx, scope)).then(created), 500, false, 0, /Response/,
    ],
    "finishes twice": [
      async (lease, { scope }) => (await lease.finish(created)) && lease.finish((tx) => write(tx, scope)), 201, true, 0, /twice/,
    ],
    "throws a redirect in its finish": [
      (lease, { scope }) => lease.finish((tx) => write(tx, scope).then(() => Promise.reject(redirect))), 303, true, 1,
    ],
    "sets a role and a path in its finish": [
      (lease, { scope }) => lease.finish(async (tx) => {
        await write(tx, scope);
        await tx.query("SET LOCAL ROLE pg_database_owner; SET LOCAL search_path = pg_catalog");
        return created();
      }), 201, true, 1,
    ],
  };
  for (const [what, [handler, status, stored, rows, logged = /^$/]] of Object.entries(handlers)) {
    it(`answers ${status} if it ${what}`, async () => {
      const { scope, send, state, errors } = route(handler);
      assert.equal((await send()).status, status);
      assert.match(String(errors), logged);
      const found = await state();
      assert.deepEqual([found.status, found.response?.status], stored ? ["completed", status] : ["abandoned", undefined]);
      assert.equal(await db.rows(scope), rows);
    });
  }

  it("answers 409 to a former owner, whatever its handler makes of the loss", async () => {
    const { send, state, complete } = route(async (lease) => {
      await until("the lease runs out", async () => (await state()).status === "abandoned");
      await complete(created);
      return lease.step("a", () => 1).then(never, declined);
    }, { lease: "1ms", renewForMs: 0 });
    assert.deepEqual([(await send()).status, (await send()).status], [409, 201]);
  });

  it("refuses a write outside the steps and the finish, if it is told to", async () => {
    const stray: RouteHandler = (_lease, { scope }) => pool.query("INSERT INTO work (mark) VALUES ($1)", [scope]).then(created, created);
    const { scope, send, errors } = route(stray, { otherConnections: "refuse" });
    assert.deepEqual([(await send()).status, await db.rows(scope)], [500, 0]);
    assert.match(String(errors), /outside the lease.s steps and its finish/);
  });

  it("lets duplicates wait without the connection that the first attempt needs, and no longer than they may", async (t) => {
    const single = pgPool({ ...db.address, max: 1 });
    t.after(() => single.end());
    const inProgress = (): Promise<number> => db.value("SELECT in_progress::integer FROM idem_stats()");
    let duplicates!: Promise<Response[]>;
    const { scope, send } = route(async (lease) => {
      assert.equal((await route(never, { pool: single, scope: () => scope, wait: "30ms" }).send()).status, 409);
      const asked = await inProgress();
      duplicates = Promise.all([send(), send()]);
      await until("they have asked", async () => (await inProgress()) >= asked + 2);
      return lease.finish(created);
    }, { pool: single, wait: "1h", timeoutMs: 180_000 });
    assert.equal((await send()).status, 201);
    assert.deepEqual((await duplicates).map(({ headers }) => headers.get("Idempotent-Replayed")), ["true", "true"]);
  });

  it("refuses a body that is nested too deeply to be saved", async () => {
    const headers = { "Idempotency-Key": "k", "Content-Type": "application/json" };
    assert.equal((await route(never).send({ headers, body: "[".repeat(50_000) + "]".repeat(50_000) })).status, 400);
  });

  it("stores no request without a kind", async () => {
    const { scope, send } = route((lease) => lease.step("a", () => 1).then(() => new Response(null, { status: 503 })), { kind: undefined });
    await send({ body: "secret" });
    assert.deepEqual(await db.value("SELECT checkpoint FROM idem_lookup('k', $1)", scope), { "idempotency-pg": 1, "steps": { a: "1" } });
  });

  it("stores no key for a request without one, and passes on a new key each time", async () => {
    const handler: RouteHandler = async (lease, { scope }) => {
      const key = await lease.step("a", (passed) => passed, (tx) => write(tx, scope));
      return lease.finish((tx) => write(tx, scope).then(() => new Response(key)));
    };
    const { scope, send } = route(handler, { required: false });
    assert.notEqual(await (await send({ headers: {} })).text(), await (await send({ headers: {} })).text());
    assert.deepEqual([await db.rows(scope), await db.value("SELECT count(*) FROM idempotency.keys WHERE scope = $1", scope)], [4, "0"]);
  });

  it("gives the job the form and the target, and tells it that there is no request object", async () => {
    const { send, complete, state, errors } = route((lease) => lease.step("a", () => 1).then(() => new Response(null, { status: 503 })));
    const body = new FormData();
    body.set("item", "thé");
    await send({ body });
    assert.deepEqual(await complete((_lease, input) => (input as { req?: unknown }).req), { completed: 0, failed: 1, overdue: 0 });
    assert.deepEqual(await complete(() => new Response(null, { status: 429 })), { completed: 0, failed: 1, overdue: 0 });
    assert.match(String(errors), /has no req.*answered 429/);
    await complete(async (lease, { formData }) => Response.json([lease.target, (await formData()).get("item"), await lease.step("a", never)]));
    assert.deepEqual(await (await state()).response!.json(), ["/orders?a=1", "thé", 1]);
  });

  it("refuses bad options at start-up", () => {
    for (const mistake of [{ lease: undefined }, { lease: 30 }, { kind: 1 }, { renewForMs: "1min" }]) {
      assert.throws(() => route(created, mistake), TypeError);
    }
  });

  async function sender(t: TestContext, listener: Parameters<typeof listen>[0]) {
    const { url, close } = await listen(listener);
    t.after(close);
    return (key: string, body?: string) => call(url, { key, body });
  }

  it("holds back what Express sends inside the finish, or later without one", async (t) => {
    const scope = randomUUID();
    const send = await sender(t, express().post("/orders", onExpress.guard.leased((lease, { req, res }) => {
      res.setHeader("Location", "/orders/1");
      if (req.get("Idempotency-Key") === "later") return void setImmediate(() => res.status(402).send("no"));
      return lease.finish(async (tx) => void res.status(201).json((await write(tx, scope)) && {}));
    }, { pool, scope: () => scope, lease: "1h" })));
    for (const [key, status] of [["inside", 201], ["later", 402]] as const) {
      const first = assertFirst(await send(key), status);
      assert.equal(first.headers.location, "/orders/1");
      assertReplay(await send(key), first);
    }
    assert.equal(await db.rows(scope), 1);
  });

  it("sends the response that a finish returns after the handler has", async (t) => {
    const scope = randomUUID();
    const send = await sender(t, express().post("/orders", onExpress.guard.leased((lease) => {
      void lease.step("a", () => 1).then(() => lease.finish((tx) => write(tx, scope).then(created)));
    }, { pool, scope: () => scope, lease: "1h", timeoutMs: 180_000, onError: never })));
    assertFirst(await send("k"));
    assert.equal(await db.rows(scope), 1);
  });

  it("gives the job the body as Fastify's schema left it", async (t) => {
    const scope = randomUUID();
    const options = { kind: scope, lease: "1h" };
    const app = Fastify().post("/orders", {
      ...onFastify.guard.leased((lease) => lease.step("a", () => 1).then(never), { ...options, pool, scope: () => scope }),
      schema: { body: { type: "object", additionalProperties: false, properties: { amount: { type: "integer" } } } },
    });
    await app.ready();
    const send = await sender(t, (req, res) => app.routing(req, res));
    assertFirst(await send("k", '{"amount": "5", "free": true}'), 500);
    await completeAbandoned(pool, options, (_lease, { json }) => Response.json(json));
    assert.equal((await send("k", '{"amount": "5", "free": true}')).body.toString(), '{"amount":5}');
  });

  for (const name of driverNames) describe(`on ${name}`, () => {
    let driver: Driver;
    before(() => (driver = drivers[name]({ ...db.address, max: 1 })));
    after(() => driver.close());

    it("stores a decline after a failure of the finish, unless that was the loss of its connection", async () => {
      const disconnected = async (tx: unknown): Promise<unknown> => {
        await driver.run(tx, "SET LOCAL application_name = doomed");
        await pool.query("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'doomed' AND usename = user");
        return driver.run(tx, "SELECT 1").then(never, () => Promise.reject(new Error("the order could not be saved")));
      };
      for (const [writes, status] of [[(tx: unknown) => driver.run(tx, "SELECT 1 / 0"), 402], [never, 402], [disconnected, 503]] as const) {
        const more = { pool: undefined, database: driver.source, timeoutMs: 180_000 };
        assert.equal((await route((lease) => lease.finish(writes).catch(declined), more).send()).status, status);
      }
    });

    it("commits a step's writes, and lets the job finish", async () => {
      const [scope, lease] = [randomUUID(), "1h"];
      const handler: RouteHandler<unknown> = async (held) => {
        await held.step("a", () => 1, (tx) => driver.write(tx, scope));
        return held.finish(async (tx) => Response.json(await driver.write(tx, scope), { status: held.attempt === 1 ? 503 : 201 }));
      };
      const serve = guard.leased(handler, { database: driver.source as never, scope: () => scope, lease, kind: scope, timeoutMs: 180_000 });
      assert.equal((await serve(new Request("http://shop/", { method: "POST", headers: { "Idempotency-Key": "k" } }))).status, 503);
      assert.deepEqual(await completeAbandoned(driver.source, { kind: scope, lease }, handler), { completed: 1, failed: 0, overdue: 0 });
      assert.deepEqual([(await lookup(driver.source, { scope, key: "k" })).response?.status, await db.rows(scope)], [201, 2]);
    });
  });
});
