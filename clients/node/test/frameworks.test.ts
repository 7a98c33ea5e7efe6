// What is particular to one framework, or cannot be seen through a URL.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { after, before, describe, it, mock } from "node:test";
import { fileURLToPath } from "node:url";
import express from "express";
import Fastify, { type RouteShorthandOptions } from "fastify";
import { Hono } from "hono";
import { setCookie } from "hono/cookie";
import { HTTPException } from "hono/http-exception";
import * as onExpress from "idempotency-pg/express";
import * as onFastify from "idempotency-pg/fastify";
import * as onFetch from "idempotency-pg/fetch";
import * as onHono from "idempotency-pg/hono";
import { assertFirst, assertRefusal, assertReplay, call, type Call, listen, until } from "../../suite/src/http.ts";
import { testDatabase } from "./support/database.ts";
import { pgPool } from "./support/drivers.ts";
import { warningsOf } from "./support/warnings.ts";

function endless(): Readable {
  return new Readable({ read() { setImmediate(() => this.push(Buffer.alloc(1 << 20))); } });
}

describe("frameworks", () => {
  const db = testDatabase("C");
  const portable = testDatabase("portable");
  const onError = mock.fn<(error: unknown) => void>();
  const options = { pool: db.pool, scope: () => "alice", onError, timeoutMs: 180_000, otherConnections: "allow" as const };
  const lastLogged = (): string => String(onError.mock.calls.at(-1)?.arguments[0]);

  describe("Express", () => {
    const app = express();
    let server: Awaited<ReturnType<typeof listen>>;
    before(async () => (server = await listen(app)));
    after(() => server.close());

    /** Adds a route that writes a row and then responds. */
    function route(respond: onExpress.Handler, more: object = {}, ...earlier: express.RequestHandler[]) {
      const path = `/${randomUUID()}`;
      app.post(path, ...earlier, onExpress.guard(async (client, input) => {
        await client.query("INSERT INTO work (mark) VALUES ($1)", [path]);
        return respond(client, input);
      }, { ...options, ...more }), onExpress.sendProblem);
      return { path, send: (request?: Call) => call(server.url, { key: path, path, ...request }), rows: () => db.rows(path) };
    }

    const file = fileURLToPath(import.meta.url);
    const ways: Record<string, [onExpress.Handler, body: string]> = {
      "a file": [(_db, { res }) => res.sendFile(file, { dotfiles: "allow" }), readFileSync(file, "utf8")],
      "a file that is awaited": [(_db, { res }) => new Promise((sent) => res.sendFile(file, { dotfiles: "allow" }, sent)), readFileSync(file, "utf8")],
      "an awaited pipeline": [(_db, { res }) => pipeline(Readable.from(["a", "b"]), res), "ab"],
      "writeHead and write": [(_db, { res }) => {
        res.writeHead(200, "OK", { "X-Note": "a" }).flushHeaders();
        res.write("61", "hex", () => res.end(Buffer.from("b")));
      }, "ab"],
    };
    for (const [what, [handler, body]] of Object.entries(ways)) {
      it(`replays ${what}`, async () => {
        const { send, rows } = route(handler);
        const first = assertFirst(await send(), 200);
        assertReplay(await send(), first);
        assert.deepEqual([first.body.toString(), await rows()], [body, 1]);
      });
    }

    it("replays the date, and the handler's cookie beside a middleware's new one", async () => {
      let visits = 0;
      const { send } = route((_db, { res }) => res.cookie("b", "1").end(), {}, (_req, res, next) => {
        res.cookie("a", ++visits);
        next();
      });
      const first = await send();
      await until("the date changes", () => new Date().toUTCString() !== first.headers.date);
      const { headers } = await send();
      assert.deepEqual([headers.date, headers["set-cookie"]], [first.headers.date, ["a=2; Path=/", "b=1; Path=/"]]);
    });

    it("takes a long JSON string once maxBody allows it, even one of escapes", async () => {
      for (const text of ["x".repeat(20e6), "\n".repeat(5e6)]) {
        assertFirst(await route(() => new Response(), { maxBody: "30mb" }).send({ body: JSON.stringify(text) }), 200);
      }
    });

    it("takes 1,000 parts, and refuses more", async () => {
      const parts = (count: number): Call => ({
        headers: { "Content-Type": "multipart/form-data; boundary=x" },
        body: `${'--x\r\nContent-Disposition: form-data; name="a"\r\n\r\n\r\n'.repeat(count)}--x--\r\n`,
      });
      const { send } = route(() => new Response(), { maxBody: "30mb" });
      assertRefusal(await send(parts(1001)), "body-too-large");
      assertFirst(await send(parts(1000)), 200);
    });

    it("shows a response as sent once the handler has answered", async () => {
      const seen: boolean[] = [];
      const { send } = route((_db, { res }) => {
        seen.push(res.headersSent, res.writableEnded);
        res.sendStatus(403);
        seen.push(res.headersSent, res.writableEnded);
      });
      assertFirst(await send(), 403);
      assert.deepEqual(seen, [false, false, true, true]);
    });

    it("calls a listener for the headers, and one for the finish after the commit", async () => {
      let atFinish: Promise<number> | undefined;
      const { send, rows } = route(async (client, { res }) => {
        atFinish = once(res, "finish").then(rows);
        // As on-headers does.
        const writeHead = res.writeHead.bind(res);
        res.writeHead = (status: number) => (res.setHeader("X-Late", "yes"), writeHead(status));
        await pipeline(Readable.from(["a"]), res);
        await client.query("SELECT pg_sleep(0.2)");
      });
      assert.deepEqual([(await send()).headers["x-late"], (await send()).headers["x-late"], await atFinish], ["yes", "yes", 1]);
    });

    const streams: Record<string, (stream: Readable) => onExpress.Handler> = {
      "is piped": (stream) => (_db, { res }) => void stream.pipe(res),
      "is in an awaited pipeline": (stream) => (_db, { res }) => pipeline(stream, res),
      "is the body of a Response": (stream) => () => new Response(Readable.toWeb(stream)),
    };
    for (const [how, handlerOf] of Object.entries(streams)) {
      it(`refuses and cancels an endless stream that ${how}`, async () => {
        const stream = endless();
        const { send, rows } = route(handlerOf(stream));
        assertRefusal(await send(), "failed");
        assert.match(lastLogged(), /max_response_size/);
        await until("the stream is cancelled", () => stream.destroyed);
        assert.equal(await rows(), 0);
      });
    }

    it("replays a key from before express.json() was mounted", async () => {
      let parse = false;
      const json = express.json();
      const { send } = route((_db, input) => Response.json(input.json), {}, (req, res, next) => (parse ? json(req, res, next) : next()));
      const request = { body: '{"b": 1.50, "a": "é"}' };
      const first = assertFirst(await send(request), 200);
      parse = true;
      assertReplay(await send(request), first);
      assertRefusal(await send({ body: "[9007199254740993]" }), "failed");
      assert.match(lastLogged(), /rounded a number/);
    });

    it("shows the body once to a middleware that listens, and lets the request end", async () => {
      let [heard, closed] = ["", 0];
      const { send } = route(() => new Response(), {}, (req, _res, next) => {
        if (req.get("X-Listen")) req.on("data", (chunk) => (heard += chunk));
        req.on("close", () => closed++);
        next();
      });
      const headers = { Connection: "keep-alive" };
      await send({ headers });
      await send({ headers: { ...headers, "X-Listen": "yes" } });
      await until("both requests close", () => closed === 2);
      assert.equal(heard, '{"amount": 100}');
    });

    it("gives req.body the JSON", async () => {
      const { send } = route((_db, { req, res }) => res.json(req.body));
      assert.equal((await send()).body.toString(), '{"amount":100}');
    });

    it("names the cause when a handler gives no response", async () => {
      const path = `/${randomUUID()}`;
      app.post(path, onExpress.guard(() => {}, { ...options, timeoutMs: 100 }));
      // On a busy machine the time can run out before there is a connection.
      await until("the handler times out", async () => (await call(server.url, { key: path, path })).status === 500);
      assert.match(lastLogged(), /no complete response/);
    });

    it("sees an empty body behind express.json()", async () => {
      const { send } = route((_db, { body }) => new Response(String(body.length)), {}, express.json());
      assert.equal(assertFirst(await send({ body: "" }), 200).body.toString(), "0");
    });

    const form = { headers: { "Content-Type": "application/x-www-form-urlencoded" } };
    const failures: Record<string, [logged: RegExp, ...Parameters<typeof route>]> = {
      "another service's 401": [/secret/, () => Promise.reject(Object.assign(new Error("secret"), { status: 401 }))],
      "a header that can't be sent": [/header content/, () => new Response(null, { headers: { Note: "\x01" } })],
      "a response too large to store": [/response/, () => new Response(Buffer.alloc(17 << 20))],
      "a plain object": [/must return a Response/, () => ({ id: 1 })],
      "two responses": [/both sent/, (_db, { res }) => (res.end(), new Response())],
      "a released client": [/gives the connection back/, (client) => (client as unknown as { release(): void }).release()],
      "a request without a user": [/scope must be a string/, () => new Response(), { scope: () => undefined }],
      "the text of a missing user": [/"undefined" names no user/, () => new Response(), { scope: () => String(undefined) }],
      "the text of a user's object": [/names no user/, () => new Response(), { scope: () => "[object Object]" }],
      "a parser of forms before the guard": [/body parser.*keepBody/, () => new Response(), {}, express.urlencoded()],
    };
    for (const [what, [logged, handler, more, ...earlier]] of Object.entries(failures)) {
      it(`logs the cause, and keeps and caches nothing, after ${what}`, async () => {
        const cache = { get: () => Promise.resolve(), set: mock.fn() };
        const { send, rows } = route(handler, { cache, ...more }, ...earlier);
        assertRefusal(await send(form), "failed");
        assert.match(lastLogged(), logged);
        assert.deepEqual([await rows(), cache.set.mock.callCount()], [0, 0]);
      });
    }

    it("does not take the unread body of a client that has left for an empty one", async () => {
      const formatProblem = mock.fn(() => new Response());
      const { path, send, rows } = route(() => new Response(), { formatProblem }, async (req, _res, next) => {
        if (!request.destroyed) {
          request.destroy();
          await once(req.socket, "close");
        }
        next();
      });
      const request = http.request(server.url + path, { method: "POST", headers: { "Idempotency-Key": path } });
      await assert.rejects(once(request.end('{"amount": 100}'), "response"));
      await until("the first attempt ends", async () => formatProblem.mock.callCount() + (await rows()) > 0);
      assertFirst(await send(), 200);
    });
  });

  describe("Fastify", () => {
    function route(handler: onFastify.Handler, more: RouteShorthandOptions = {}) {
      const app = Fastify().post("/", { ...onFastify.guard(handler, options), ...more });
      const headers = { "Idempotency-Key": randomUUID() };
      return (payload: object | string = {}, type = "application/json") => app.inject({ method: "POST", url: "/", headers: { ...headers, "Content-Type": type }, payload });
    }

    const ways: Record<string, [onFastify.Handler, type: string | undefined, body: string]> = {
      "a returned object": [() => ({ id: 1 }), "application/json; charset=utf-8", '{"id":1}'],
      "an awaited send": [async (_db, { res }) => void (await res.type("text/csv").send("a")), "text/csv", "a"],
      "a stream": [() => Readable.from(["a", "b"]), "application/octet-stream", "ab"],
      "a Response that is sent": [(_db, { res }) => res.send(new Response("a", { headers: { "Content-Type": "a/b" } })), "a/b", "a"],
      "a redirect": [(_db, { res }) => res.redirect("/there"), undefined, ""],
      "a hijacked reply": [(_db, { res }) => void res.hijack().raw.writeHead(200, ["Content-Type", "a/b"]).end("a"), "a/b", "a"],
    };
    for (const [what, [handler, type, body]] of Object.entries(ways)) {
      it(`replays ${what}`, async () => {
        const send = route(handler);
        const [first, again] = [await send(), await send()];
        assert.deepEqual([first.headers["content-type"], first.body, again.body], [type, body, body]);
        assert.deepEqual({ ...again.headers }, { ...first.headers, "idempotent-replayed": "true" });
      });
    }

    it("shows a reply as sent once the handler has answered", async () => {
      const seen: boolean[] = [];
      await route((_db, { res }) => void seen.push(res.sent, res.code(403).send().sent))();
      assert.deepEqual(seen, [false, true]);
    });

    it("refuses and cancels an endless stream", async () => {
      const stream = endless();
      assert.deepEqual([(await route(() => stream)()).statusCode, stream.destroyed], [500, true]);
    });

    it("applies the route's schemas", async () => {
      const schema = {
        body: { type: "object", required: ["item"] },
        response: { 201: { type: "object", properties: { item: { type: "string" } } } },
      };
      const send = route((_db, { req, res }) => res.code(201).send({ ...(req.body as object), secret: 1 }), { schema });
      assert.equal((await send()).statusCode, 400);
      assert.equal((await send({ item: "tea" })).body, '{"item":"tea"}');
    });

    const order = {
      type: "object",
      additionalProperties: false,
      properties: { amount: { type: "integer" }, currency: { type: "string", default: "EUR" } },
    };

    it("gives json the validated body, and compares the one that was sent", async () => {
      const send = route((_db, { json }) => json, { schema: { body: order } });
      assert.deepEqual((await send({ amount: "5", admin: true })).json(), { amount: 5, currency: "EUR" });
      assert.equal((await send({ amount: 5 })).statusCode, 422);
    });

    it("applies the schema to a form", async () => {
      const send = route((_db, { req }) => req.body, { schema: { body: order } });
      assert.deepEqual((await send("amount=5", "application/x-www-form-urlencoded")).json(), { amount: 5, currency: "EUR" });
    });

    const teapot = (): Error => Object.assign(new Error(), { statusCode: 418 });
    const reports: Record<string, onFastify.Handler> = {
      "sent": (_db, { res }) => res.send(teapot()),
      "returned": teapot,
      "sent after the handler has returned": (_db, { res }) => void setImmediate(() => void res.send(teapot())),
    };
    for (const [how, handler] of Object.entries(reports)) {
      it(`hands Fastify an error that is ${how}, and stores nothing`, async () => {
        const send = route(handler);
        assert.deepEqual([(await send()).statusCode, (await send()).headers["idempotent-replayed"]], [418, undefined]);
      });
    }
  });

  describe("Hono", () => {
    const post = () => ({ method: "POST", headers: { "Idempotency-Key": randomUUID() }, body: '{"a":1}' });

    it("shares the body with a middleware and with the handler", async () => {
      const echo = onHono.guard(async (_db, { context: c }) => c.json(await c.req.json<object>()), options);
      const app = new Hono().post("/", echo).post("/read", (c, next) => c.req.json().then(next), echo);
      for (const path of ["/", "/read"]) assert.equal(await (await app.request(path, post())).text(), '{"a":1}');
    });

    for (const Form of [URLSearchParams, FormData]) {
      it(`compares ${Form.name} that a middleware has parsed`, async () => {
        const app = new Hono().post("/", (c, next) => c.req.formData().then(next), onHono.guard(async (_db, { formData }) => {
          return new Response((await formData()).get("amount"));
        }, options));
        const { headers } = post();
        async function send(amount: string): Promise<unknown> {
          const body = new Form();
          body.set("amount", amount);
          const response = await app.request("/", { method: "POST", headers, body });
          return response.ok ? [await response.text(), response.headers.get("Idempotent-Replayed")] : response.status;
        }
        assert.deepEqual([await send("1"), await send("1"), await send("2")], [["1", null], ["1", "true"], 422]);
      });
    }

    it("stores a redirect that is thrown, but no other HTTPException", async () => {
      for (const [status, replayed] of [[303, "true"], [402, null]] as const) {
        const app = new Hono().post("/", onHono.guard((_db, { context: c }) => {
          throw new HTTPException(status, { res: c.redirect("/there") });
        }, options));
        const request = post();
        await app.request("/", request);
        const response = await app.request("/", request);
        assert.deepEqual([response.status, response.headers.get("Idempotent-Replayed")], [status, replayed]);
      }
    });

    it("replays the handler's cookie beside a middleware's new one", async () => {
      let visits = 0;
      const app = new Hono()
        .use((c, next) => (setCookie(c, "a", String(++visits)), next()))
        .post("/", onHono.guard((_db, { context: c }) => (setCookie(c, "b", "1"), c.text("")), options));
      const request = post();
      for (const visit of [1, 2]) {
        assert.deepEqual((await app.request("/", request)).headers.getSetCookie(), [`a=${visit}; Path=/`, "b=1; Path=/"]);
      }
    });
  });

  describe("the Fetch API", () => {
    it("replays the same FormData, and hands over its files and the context", async () => {
      const guarded = onFetch.guard(async (_db, { formData, context }) => {
        return new Response(context + await ((await formData()).get("file") as Blob).text());
      }, { ...options, scope: (_req: Request, context: string) => context });
      const body = new FormData();
      body.set("file", new Blob(["content"]), "a.txt");
      for (const replayed of [null, "true"]) {
        const request = new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": "form" }, body });
        const response = await guarded(request, "bob's ");
        assert.deepEqual([await response.text(), response.headers.get("Idempotent-Replayed")], ["bob's content", replayed]);
      }
    });

    function route(handler: onFetch.Handler, more: Partial<onFetch.Options> = {}) {
      const guarded = onFetch.guard(handler, { ...options, ...more } as onFetch.Options);
      const key = randomUUID();
      const send = (body = "") => guarded(new Request("http://localhost/a?b", { method: "POST", headers: { "Idempotency-Key": key }, body }));
      return Object.assign(send, { key });
    }

    it("leaves the body in the Request", async () => {
      assert.equal(await (await route(async (_db, { req }) => new Response(await req.text()))("body")).text(), "body");
    });

    it("refuses a deep body with long numbers on the portable edition", async () => {
      const guarded = onFetch.guard(() => new Response(), { ...options, pool: portable.pool });
      const headers = { "Idempotency-Key": "numbers", "Content-Type": "application/json" };
      const body = `${"[".repeat(20)}1e131071,1e131071${"]".repeat(20)}`;
      assert.equal((await guarded(new Request("http://localhost/", { method: "POST", headers, body }))).status, 400);
    });

    const exceptions: [what: string, exception: unknown, isRedirect: boolean][] = [
      ["a Response that redirects", Response.redirect("http://localhost/there", 303), true],
      ["the redirect of SvelteKit", { status: 303, location: "/there" }, true],
      ["a Response that refuses", new Response(null, { status: 400 }), false],
      ["an HTTP client's error", Object.assign(new Error(), { status: 302, location: "/login" }), false],
    ];
    for (const [what, exception, isRedirect] of exceptions) {
      it(`${isRedirect ? "stores" : "rethrows"} ${what}`, async () => {
        const send = route(() => {
          throw exception;
        });
        if (!isRedirect) return assert.rejects(send(), (error) => error === exception);
        const [{ status }, { headers }] = [await send(), await send()];
        assert.deepEqual([status, headers.get("Idempotent-Replayed")], [303, "true"]);
        assert.match(headers.get("Location")!, /\/there$/);
      });
    }

    it("fails a redirect of Next.js that it cannot read", async () => {
      const send = route(() => Promise.reject(Object.assign(new Error(), { digest: "NEXT_REDIRECT;/there" })));
      assert.equal((await send()).status, 500);
      assert.match(lastLogged(), /this version of Next.js/);
    });

    it("replays a key after idem_redact", async (t) => {
      const send = route(() => Response.json({ name: "Alice" }, { status: 201 }));
      await send();
      const superuser = pgPool({ database: db.name });
      t.after(() => superuser.end());
      for (const response of [null, '{"erased": true}']) {
        await superuser.query("SELECT idem_redact('alice', $1, $2)", [send.key, response]);
        const again = await send();
        assert.deepEqual([again.status, await again.text()], [201, ""]);
      }
    });

    it("tells onOutcome of each request, and survives its failure", async () => {
      const told: unknown[] = [];
      const send: (body?: string) => Promise<Response> = route(async (_db, { body }) => {
        if (body.toString() === "throw") throw new Error("bug");
        if (body.length === 0) await send();
        return new Response(null, { status: Number(body.toString() || 201) });
      }, {
        onOutcome(outcome, { status, ...request }) {
          told.push([outcome, status]);
          throw new Error(JSON.stringify(request));
        },
      });
      await assert.rejects(send("throw"), /bug/);
      for (const body of ["503", "", "", "other"]) await send(body);
      assert.deepEqual(told, [
        ["rolled_back", undefined], ["rolled_back", 503], ["in_progress", 409], ["new", 201], ["replay", 201], ["reused", 422],
      ]);
      assert.equal(lastLogged(), `Error: {"key":"${send.key}","scope":"alice","method":"POST","path":"/a"}`);
    });

    it("passes on isolation and otherConnections", async () => {
      const show = route(async (client) => Response.json((await client.query("SHOW transaction_isolation")).rows), { isolation: "serializable" });
      assert.deepEqual(await (await show()).json(), [{ transaction_isolation: "serializable" }]);
      const stray = route(async () => Response.json(await db.value("INSERT INTO work (mark) VALUES ('stray') RETURNING id")), { otherConnections: "refuse" });
      assert.deepEqual([(await stray()).status, await db.rows("stray")], [500, 0]);
    });

    it("warns of an unknown option, and refuses a scope with a missing part", async () => {
      assert.equal(await warningsOf(route(() => new Response(), { ttl: "1 hour", scope: () => "undefined.person" })), "");
      assert.match(await warningsOf(() => route(() => new Response(), { timeout: 5 } as object)), /option "timeout" is unknown/);
      for (const scope of ["user:undefined", "shop/null/user"]) {
        assert.equal((await route(() => new Response(), { scope: () => scope })()).status, 500);
        assert.match(lastLogged(), /names no user/);
      }
    });

    const mistakes: [object, RegExp][] = [
      [{ scope: undefined }, /scope is required/],
      [{ pool: undefined }, /pg\.Pool/],
      [{ pool: { connect() {}, query() {} } }, /pg\.Pool/],
      [{ documentationUrl: "/a>; rel=b" }, /documentationUrl/],
      [{ onOutcome: "log" }, /onOutcome/],
      [{ isolation: "snapshot" }, /isolation/],
      [{ maxBody: "lots" }, /maxBody/],
      [{ timeoutMs: "30s" }, /timeoutMs/],
      [{ key: () => "" }, /key needs a ttl/],
      [{ ttl: 3600_000 }, /ttl.*interval/],
    ];
    for (const [mistake, message] of mistakes) {
      it(`refuses a mistake in the options: ${message.source}`, () => {
        assert.throws(() => onFetch.guard(() => new Response(), { ...options, ...mistake }), message);
      });
    }
  });
});
