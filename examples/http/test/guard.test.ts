// The guard around other handlers than the service's, as when it is copied.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { after, before, describe, it, mock } from "node:test";
import express from "express";
import { guard, type Handler, sendProblem } from "../src/guard.ts";
import { Database, until } from "./support/database.ts";
import { assertFirst, assertMismatch, assertProblem, assertReplay, call, listen } from "./support/http.ts";

describe("the guard", () => {
  const db = new Database();
  const app = express();
  const logged = mock.method(console, "error", () => {});
  const cacheSet = mock.fn(() => Promise.resolve());
  let server: Awaited<ReturnType<typeof listen>>;

  before(async () => {
    await db.create();
    await db.pool.query("CREATE TABLE work (path text)");
    server = await listen(app);
  });
  after(() => server.close());

  /** Adds a route that writes a row and then responds. */
  function route(path: string, respond: Handler, ...earlier: express.RequestHandler[]) {
    const handler: Handler = async (client, input) => {
      await client.query("INSERT INTO work VALUES ($1)", [path]);
      return respond(client, input);
    };
    const cache = { get: () => Promise.resolve(undefined), set: cacheSet };
    app.all(path, ...earlier, guard(handler, { pool: db.pool, scope: () => "alice", cache }), sendProblem);
    return {
      send: (method = "POST") => call(server.url, { key: path, path, method }),
      runs: () => db.count("work WHERE path = $1", path),
    };
  }

  const responding = (body: Buffer | null, init?: ResponseInit): Handler =>
    () => Promise.resolve(new Response(body, init));

  it("replays every byte, repeated headers and the date", async () => {
    const bytes = Buffer.from(Array.from({ length: 256 }, (_, i) => i));
    const headers = [["Set-Cookie", "b=1"], ["Set-Cookie", "a=2"], ["Location", "/café"]];
    const { send, runs } = route("/bytes", responding(bytes, { status: 303, headers }));
    const first = assertFirst(await send(), 303);
    assert.deepEqual(first.body, bytes);
    assert.deepEqual([first.headers["set-cookie"], first.headers.location], [["b=1", "a=2"], "/café"]);
    await until("the date changes", () => new Date().toUTCString() !== first.headers.date);
    assertReplay(await send(), first);
    assert.equal(await runs(), 1);
  });

  it("counts the method as part of the request", async () => {
    const { send } = route("/method", responding(null));
    assertFirst(await send("POST"), 200);
    assertMismatch(await send("PATCH"));
  });

  it("takes a long JSON string once maxBody allows it", async () => {
    app.post("/long", guard(responding(null), { pool: db.pool, scope: () => "alice", maxBody: "30mb" }));
    const request = { key: "long", path: "/long", body: JSON.stringify("x".repeat(20e6)) };
    const first = assertFirst(await call(server.url, request), 200);
    assertReplay(await call(server.url, request), first);
  });

  it("does no work for a request without a user", async () => {
    const handler = mock.fn(responding(null));
    app.post("/nobody", guard(handler, { pool: db.pool, scope: (_req, res) => res.locals.user as string }), sendProblem);
    assertProblem(await call(server.url, { key: "nobody", path: "/nobody" }), 500, /failed/);
    assert.equal(handler.mock.callCount(), 0);
  });

  const failures: Record<string, [number, Handler, ...express.RequestHandler[]]> = {
    "a returned 503": [503, responding(null, { status: 503 })],
    "a returned 408": [408, responding(null, { status: 408 })],
    "a returned 429": [429, responding(null, { status: 429 })],
    "a returned 409 that asks for a retry": [409, responding(null, { status: 409, headers: { "Retry-After": "5" } })],
    "an exception": [500, () => Promise.reject(new Error("bug"))],
    "another service's 401": [500, () => Promise.reject(Object.assign(new Error("secret"), { status: 401 }))],
    "a header that can't be sent": [500, responding(null, { headers: { Note: "\x01" } })],
    "a response too large to store": [500, responding(Buffer.alloc(17 << 20))],
    "a swallowed SQL error": [500, async (client) => {
      await client.query("SELECT 1/0").catch(() => {});
      return new Response();
    }],
    "a body parser before the guard": [500, responding(null), express.json()],
  };
  for (const [i, [what, [status, handler, ...earlier]]] of Object.entries(failures).entries()) {
    it(`keeps and caches nothing after ${what}`, async () => {
      const { send, runs } = route(`/failure-${i}`, handler, ...earlier);
      cacheSet.mock.resetCalls();
      assertFirst(await send(), status);
      assertFirst(await send(), status);
      assert.deepEqual([await runs(), cacheSet.mock.callCount()], [0, 0]);
      assert.equal(db.pool.idleCount, db.pool.totalCount);
    });
  }

  it("outlives a connection that is lost between two queries", async () => {
    const { send, runs } = route("/lost", async (client) => {
      const { rows } = await client.query<{ pid: number }>("SELECT pg_backend_pid() AS pid");
      const ended = new Promise((resolve) => client.once("end", resolve));
      await db.pool.query("SELECT pg_terminate_backend($1)", [rows[0]!.pid]);
      await ended;
      return new Response();
    });
    assertProblem(await send(), 500, /same key/);
    assert.equal(await runs(), 0);
  });

  it("does not take the unread body of a client that has left for an empty one", async () => {
    const request = http.request(`${server.url}/left`, { method: "POST", headers: { "Idempotency-Key": "/left" } });
    const { send, runs } = route("/left", responding(null), async (req, _res, next) => {
      if (!request.destroyed) {
        request.destroy();
        await once(req.socket, "close");
      }
      next();
    });
    logged.mock.resetCalls();
    await assert.rejects(once(request.end('{"amount": 100}'), "response"));
    await until("the first attempt ends", async () => logged.mock.callCount() + (await runs()) > 0);
    assertFirst(await send(), 200);
  });
});
