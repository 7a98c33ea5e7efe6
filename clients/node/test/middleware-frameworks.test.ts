// What the middleware does with each framework's own objects. The shared suite has the common rules.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { RequestListener } from "node:http";
import { describe, it, mock, type TestContext } from "node:test";
import { setImmediate } from "node:timers/promises";
import express from "express";
import Fastify from "fastify";
import { Hono } from "hono";
import { lookup } from "idempotency-pg";
import * as onExpress from "idempotency-pg/express";
import * as onFastify from "idempotency-pg/fastify";
import * as onFetch from "idempotency-pg/fetch";
import * as onHono from "idempotency-pg/hono";
import { assertFirst, assertReplay, call, type Call, listen } from "../../suite/src/http.ts";
import { testDatabase } from "./support/database.ts";
import { warningsOf } from "./support/warnings.ts";

describe("the middleware", () => {
  const db = testDatabase("C");
  const onError = mock.fn<(error: unknown) => void>();
  const options = { pool: db.pool, scope: () => "alice", onError, timeoutMs: 180_000 };

  function visit() {
    const key = randomUUID();
    return {
      key,
      write: (on: Pick<typeof db.pool, "query"> = db.pool) => on.query("INSERT INTO work (mark) VALUES ($1)", [key]),
      rows: () => db.rows(key),
      status: async () => (await lookup(db.pool, { key, scope: "alice" })).status,
      request: (body = '{"a":1}') => new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": key }, body }),
      serve: async (t: TestContext, listener: RequestListener) => {
        const server = await listen(listener);
        t.after(server.close);
        return (request?: Call) => call(server.url, { key, path: "/", ...request });
      },
    };
  }

  describe("on Express", () => {
    const application = (more = {}) => express().set("env", "test").use(onExpress.keepBody(), onExpress.idempotency({ ...options, ...more }));

    it("shows a response as sent at once, and sends it although an error follows", async (t) => {
      const { write, rows, serve } = visit();
      let seen: unknown;
      const send = await serve(t, application().post("/", async (_req, res) => {
        await write();
        res.status(201).json({});
        seen = [res.headersSent, res.writableEnded];
        res.status(403).json({});
      }));
      const first = assertFirst(await send());
      assertReplay(await send(), first);
      assert.deepEqual([seen, await rows()], [[true, true], 1]);
    });

    it("stores a response before the last byte of its length, and before its finish", async (t) => {
      const { status, serve } = visit();
      let atFinish: Promise<string> | undefined;
      const send = await serve(t, application().post("/", (_req, res) => {
        atFinish = once(res, "finish").then(status);
        res.set("Content-Length", "2").write("ab", () => setTimeout(() => res.end(), 50));
      }));
      assert.equal(assertFirst(await send(), 200).body.toString(), "ab");
      assert.deepEqual([await status(), await atFinish], ["completed", "completed"]);
    });

    it("sends a whole length although the handler never calls end()", { timeout: 20_000 }, async (t) => {
      const { serve } = visit();
      const send = await serve(t, application().post("/", (_req, res) => void res.set("Content-Length", "2").write("ab")));
      const first = assertFirst(await send(), 200);
      assert.equal(first.body.toString(), "ab");
      assertReplay(await send({ headers: { Connection: "close" } }), first);
    });

    it("does not repeat a write that follows the last byte of a refusal", async (t) => {
      const { write, rows, serve } = visit();
      let late: Promise<unknown> | undefined;
      const received = new EventTarget();
      const send = await serve(t, application().post("/", (_req, res) => {
        res.status(403).set("Content-Length", "2").write("no");
        late = once(received, "all").then(() => write()).finally(() => res.end());
      }));
      for (let i = 0; i < 2; i++) {
        await send();
        received.dispatchEvent(new Event("all"));
        await late;
      }
      assert.equal(await rows(), 1);
    });

    it("sees the write of a handler that reads the body by its events", async (t) => {
      const { key, write, rows, serve } = visit();
      const send = await serve(t, application({ key: () => key, ttl: "1 day" }).post("/", (req, res) => {
        req.resume().on("end", () => void write().then(() => res.sendStatus(500)));
      }));
      for (let i = 0; i < 2; i++) await send({ body: JSON.stringify("x".repeat(2e6)) });
      assert.equal(await rows(), 1);
    });

    it("steps aside for a route's guard", async (t) => {
      const { write, rows, serve } = visit();
      let status = 500;
      const send = await serve(t, application().post("/", onExpress.guard(async (client) => {
        await write(client);
        return new Response(null, { status });
      }, options)));
      assertFirst(await send(), 500);
      status = 201;
      const first = assertFirst(await send());
      assertReplay(await send(), first);
      assert.equal(await rows(), 1);
    });

    it("keeps the key if a write has spent it before a route's guard", async (t) => {
      const { write, rows, serve } = visit();
      const guarded = onExpress.guard((client) => write(client).then(() => new Response(null, { status: 201 })), options);
      const send = await serve(t, application().post("/", (_req, _res, next) => void write().then(() => next()), guarded));
      const first = assertFirst(await send());
      assertReplay(await send(), first);
      assert.equal(await rows(), 2);
    });
  });

  it("on Fastify, replays what left the onSend hooks, and leaves a route's guard alone", async () => {
    const app = Fastify().addHook("onRequest", onFastify.keepBody()).addHook("preHandler", onFastify.idempotency(options))
      .post("/", { onSend: (_req, _res, payload) => Promise.resolve(`<${String(payload)}>`) }, (req) => req.body)
      .post("/guarded", onFastify.guard((_db, { json }) => json, options));
    for (const [url, body] of [["/", '<{"a":1}>'], ["/guarded", '{"a":1}']]) {
      const request = { method: "POST" as const, url, headers: { "Idempotency-Key": randomUUID() }, payload: { a: 1 } };
      const [first, again] = [await app.inject(request), await app.inject(request)];
      assert.deepEqual([first.body, again.body, again.headers["idempotent-replayed"]], [body, body, "true"]);
    }
  });

  it("on Hono, leaves the body to the handler, and stores the answer to an error", async () => {
    const { write, rows, request } = visit();
    const app = new Hono().onError((error, c) => c.text(error.message, 500)).use(onHono.idempotency(options)).post("/", async (c) => {
      await write();
      throw new Error(await c.req.text());
    });
    for (const replayed of [null, "true"]) {
      const response = await app.request(request());
      assert.deepEqual([await response.text(), response.headers.get("Idempotent-Replayed")], ['{"a":1}', replayed]);
    }
    assert.equal(await rows(), 1);
  });

  describe("on the Fetch API", () => {
    it("passes on an exception, after which a retry is interrupted only if a write has committed", async () => {
      for (const writes of [false, true]) {
        const { write, status, request } = visit();
        const application = onFetch.idempotency(async () => {
          if (writes) await write();
          throw new Error("on purpose");
        }, options);
        await assert.rejects(application(request()), /on purpose/);
        assert.equal(await status(), writes ? "interrupted" : "absent");
      }
    });

    it("spends the key for a write that comes after an exception", async () => {
      const { write, status, request } = visit();
      let goOn!: () => void;
      let late!: Promise<unknown>;
      const application = onFetch.idempotency(() => {
        late = new Promise<void>((resolve) => (goOn = resolve)).then(() => write());
        throw new Error("on purpose");
      }, options);
      await assert.rejects(application(request()), /on purpose/);
      goOn();
      await late;
      assert.equal(await status(), "interrupted");
    });

    it("keeps the key of a request that makes another inside the process, with that key or a new one", async () => {
      const routes = [onFetch.idempotency(() => new Response(), options), onFetch.guard(() => new Response(), options)];
      for (const inner of routes) for (const forwards of [false, true]) {
        const { key, write, rows, request } = visit();
        const application = onFetch.idempotency(async () => {
          const { status } = await inner(new Request("http://localhost/inner", { method: "POST", headers: { "Idempotency-Key": forwards ? key : randomUUID() } }));
          await write();
          return new Response(null, { status });
        }, options);
        const [first, again] = [await application(request()), await application(request())];
        assert.deepEqual([first.status, again.status, again.headers.get("Idempotent-Replayed"), await rows()], [200, 200, "true", 1]);
      }
    });

    it("does not repeat a write that follows the last byte of a streamed refusal", async () => {
      const { write, rows, request } = visit();
      async function* chunks() {
        await setImmediate();
        yield Buffer.from("no");
        await write();
      }
      const application = onFetch.idempotency(() => new Response(chunks(), { status: 403, headers: { "Content-Length": "2" } }), options);
      for (let i = 0; i < 2; i++) await (await application(request())).text();
      assert.equal(await rows(), 1);
    });

    it("sends a response that is too large to store, and logs that", async () => {
      const { write, status, request } = visit();
      const application = onFetch.idempotency(() => write().then(() => new Response(Buffer.alloc(17 << 20))), options);
      assert.equal((await (await application(request())).arrayBuffer()).byteLength, 17 << 20);
      assert.match(String(onError.mock.calls.at(-1)!.arguments[0]), /could not be stored.*max_response_size/);
      assert.equal(await status(), "interrupted");
    });

    it("refuses the write of a request that names nobody, and warns of that even if the application hides it", async () => {
      const { write, rows, request } = visit();
      const application = onFetch.idempotency(() => write().then(() => new Response(), () => new Response()), { ...options, scope: () => undefined });
      assert.match(await warningsOf(() => application(request())), /scope names nobody/);
      assert.equal(await rows(), 0);
    });

    it("lets key and the handler both read the body", async () => {
      const { key, request } = visit();
      const application = onFetch.idempotency(async (req) => new Response(await req.text()), {
        ...options, ttl: "1 day", key: async (req) => (await req.json() as { id: string }).id,
      });
      const first = JSON.stringify({ id: key, pending: 1 });
      for (const body of [first, JSON.stringify({ id: key, pending: 2 })]) assert.equal(await (await application(request(body))).text(), first);
    });
  });
});
