// Express applications as they are: their own controllers, body parsers and middleware.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import http from "node:http";
import { after, before, describe, it, mock } from "node:test";
import { setImmediate } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import express, { type RequestHandler } from "express";
import { guard, type Handler, keepBody, sendProblem } from "idempotency-pg/express";
import multer from "multer";
import pg from "pg";
import { z } from "zod";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, call, type Call, listen, until } from "../../../suite/src/http.ts";
import { testDatabase } from "../support/database.ts";
import { warningsOf } from "../support/warnings.ts";
import { oldestExpress } from "./oldest.ts";

const file = fileURLToPath(import.meta.url);
const form = (body: string): Call => ({ body, headers: { "Content-Type": "application/x-www-form-urlencoded" } });
const upload = (boundary: string, content: string): Call => ({
  headers: { "Content-Type": `multipart/form-data; boundary=${boundary}` },
  body: `--${boundary}\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n${content}\r\n--${boundary}--\r\n`,
});
const withStatus = (status: number): Error => Object.assign(new Error("no"), { status });

class Money {
  readonly #cents: number;
  currency = "EUR";
  constructor(cents: number) {
    this.#cents = cents;
  }
  get cents(): number {
    return this.#cents;
  }
}

describe("an existing application", () => {
  const db = testDatabase("C");
  const pool = new pg.Pool({ ...db.address, max: 4 });
  after(() => pool.end());
  const onError = mock.fn<(error: unknown) => void>();
  const lastLogged = (): string => String(onError.mock.calls.at(-1)?.arguments[0]);

  for (const [version, make] of [["the newest", express], ["the oldest", oldestExpress]] as const) describe(`on ${version} Express`, () => {
    const app = make();
    let server: Awaited<ReturnType<typeof listen>>;
    before(async () => (server = await listen(app)));
    after(() => server.close());

    /** The handler returns before the controller has answered. */
    function route(then: RequestHandler, earlier: RequestHandler[] = [], options: object = {}, ...later: RequestHandler[]) {
      const path = `/${randomUUID()}`;
      const controller: Handler = async (client, { req, res, next }) => {
        await client.query("INSERT INTO work (mark) VALUES ($1)", [path]);
        setImmediate().then(() => then(req, res, next)).catch(next);
      };
      // eslint-disable-next-line @typescript-eslint/no-unused-vars -- Express counts the parameters
      const failed: express.ErrorRequestHandler = (error: { status?: number }, _req, res, _next) => res.status(error.status ?? 500).end("failed");
      const guarded = guard(controller, {
        pool, scope: () => "alice", onError, timeoutMs: 600_000, ...options,
      });
      app.post(path, ...earlier, guarded, ...later, failed);
      return { path, send: (request?: Call) => call(server.url, { key: path, path, ...request }), rows: () => db.rows(path) };
    }
    const echo: RequestHandler = (req, res) => res.status(201).json(req.file?.buffer.toString() ?? req.body);
    const change = (amount: (given: number) => unknown): RequestHandler => (req, _res, next) => {
      req.body = { amount: amount((req.body as { amount: number }).amount) };
      next();
    };

    const reports: Record<string, [RequestHandler, number]> = {
      "next(error)": [(_req, _res, next) => next(withStatus(400)), 400],
      "next(error) after a response": [(_req, res, next) => (res.json({}), next(withStatus(400))), 400],
      "a missing file": [(_req, res) => res.sendFile("/no/such/file"), 404],
      "a format that the client does not take": [(_req, res) => res.format({}), 406],
    };
    for (const [what, [then, status]] of Object.entries(reports)) {
      it(`rolls back after ${what}`, async () => {
        const { send, rows } = route(then);
        assert.equal(assertFirst(await send(), status).body.toString(), "failed");
        assertFirst(await send(), status);
        assert.equal(await rows(), 0);
      });
    }

    it("refuses next() without a response, and follows it after one", async () => {
      const unanswered = route((_req, _res, next) => next(), [], {}, echo);
      assertRefusal(await unanswered.send(), "failed");
      assert.match(lastLogged(), /next\(\) without a response/);
      const later = mock.fn();
      const answered = route((_req, res, next) => (res.sendStatus(201), next()), [], {}, later);
      assertFirst(await answered.send());
      assert.deepEqual([await unanswered.rows(), await answered.rows(), later.mock.callCount()], [0, 1, 1]);
    });

    const transfers: Record<string, [RequestHandler, rowsBeforeRetry: number]> = {
      "res.sendFile": [(_req, res) => res.sendFile(file, { dotfiles: "allow" }), 0],
      "res.download": [(_req, res) => res.download(file, "a", { dotfiles: "allow" }), 0],
      "a pipe": [(_req, res) => createReadStream(file).pipe(res), 0],
      "res.json": [(_req, res) => res.json({}), 1],
    };
    for (const [what, [transfer, kept]] of Object.entries(transfers)) {
      it(`ends the transaction when the client has left before ${what}`, async () => {
        const onOutcome = mock.fn();
        const { path, send, rows } = route(async (req, res, next) => {
          if (!request.destroyed) await once((request.destroy(), res), "close");
          transfer(req, res, next);
        }, [], { onOutcome });
        const request = http.request(server.url + path, { method: "POST", headers: { "Idempotency-Key": path } });
        await assert.rejects(once(request.end(), "response"));
        await until("the first attempt ends", () => onOutcome.mock.callCount() > 0);
        assert.equal(await rows(), kept);
        assert.deepEqual([(await send({ body: "" })).status, await rows()], [200, 1]);
      });
    }

    it("survives a controller that answers after its time is up", async () => {
      let respond: (() => void) | undefined;
      const { send, rows } = route((_req, res) => (respond = () => res.json({})), [], { timeoutMs: 300 });
      await until("the controller times out", async () => (await send()).status === 500 && respond !== undefined);
      respond!();
      assert.equal(await rows(), 0);
    });

    const schema = z.object({ amount: z.number(), nonce: z.string().default(randomUUID) });
    const validate: RequestHandler = (req, _res, next) => ((req.body = schema.parse(req.body)), next());
    const json = (amount: string): Call => ({ body: `{"amount": ${amount}}` });
    const zipped = (amount: number): Call => ({ body: gzipSync(`{"amount": ${amount}}`), headers: { "Content-Encoding": "gzip" } });
    const parsers: Record<string, [RequestHandler[], first: Call, same: Call, other: Call, echoed: RegExp]> = {
      "a validator's default": [[make.json(), validate], json("1"), json("1.0"), json("2"), /nonce/],
      "a Set": [[make.json(), change((n) => new Set([n]))], json("1"), json("1"), json("2"), /amount/],
      "a rounded number": [[make.json()], json("9007199254740993"), json("9007199254740993"), json("9007199254740992"), /992/],
      "compression": [[make.json()], zipped(1), json("1"), zipped(2), /"amount":1/],
      "express.urlencoded()": [[make.urlencoded({ extended: true })], form("a=1&b=2"), form("b=2&a=1"), form("a=2&b=2"), /"a":"1"/],
      "express.text()": [[make.text({ type: "*/*" })], form("a"), form("a"), form("b"), /"a"/],
      "multer": [[multer().single("file")], upload("x", "one"), upload("y", "one"), upload("x", "two"), /one/],
    };
    for (const [what, [earlier, request, same, other, echoed]] of Object.entries(parsers)) {
      it(`compares the bytes behind ${what}, with keepBody`, async () => {
        const { send, rows } = route(echo, [keepBody(), ...earlier]);
        const first = assertFirst(await send(request));
        assert.match(first.body.toString(), echoed);
        assertReplay(await send(same), first);
        assertMismatch(await send(other));
        assert.equal(await rows(), 1);
      });
    }

    it("leaves the body to a parser inside the controller", async () => {
      const { path, send, rows } = route((req, res, next) => multer().single("file")(req, res, () =>
        (req.query.fail ? next(withStatus(400)) : echo(req, res, next))));
      const content = "x".repeat(90_000);
      assertFirst(await send({ ...upload("x", content), path: `${path}?fail=1` }), 400);
      const first = assertFirst(await send(upload("x", content)));
      assertReplay(await send(upload("y", content)), first);
      assert.deepEqual([first.body.length, await rows()], [content.length + 2, 1]);
    });

    it("keeps nothing past the limit, and nothing without a key", async () => {
      const earlier = [keepBody(), make.urlencoded({ extended: false, limit: "1mb" })];
      const { send } = route(echo, earlier, { required: false });
      const long = form(`a=${"x".repeat(200_000)}`);
      assertRefusal(await send(long), "body-too-large");
      assertFirst(await send({ ...long, key: undefined }));

      const path = `/${randomUUID()}`;
      app.post(path, ...earlier, guard((_db, input) => assert.throws(() => input.body, /keepBody/) ?? new Response(), {
        pool, scope: () => "alice", required: false, otherConnections: "allow",
      }));
      assertFirst(await call(server.url, { path, ...form("a=1") }), 200);
    });

    if (make !== express) return;

    for (const way of ["sends", "returns"]) it(`stores the response that a late finish ${way} only with its writes`, async () => {
      const path = `/${randomUUID()}`;
      app.post(path, guard.leased((lease, { res, next }) => {
        lease.step("charge", () => 1).then(() => lease.finish(async (client) => {
          await client.query("INSERT INTO work (mark) VALUES ($1)", [path]);
          const response = way === "sends" ? res.status(201).json({}) : Response.json({}, { status: 201 });
          await client.query("SELECT pg_sleep(0.1)");
          if (lease.attempt === 1) throw withStatus(400);
          return response;
        })).catch(next);
      }, { pool, scope: () => "alice", lease: "10 minutes", onError }), sendProblem);
      const send = () => call(server.url, { key: path, path });
      assert.ok((await send()).status >= 400);
      const first = assertFirst(await send());
      assertReplay(await send(), first);
      assert.equal(await db.rows(path), 1);
    });

    it("warns without keepBody, and still compares plain values", async () => {
      class Amount {
        at = new Date(0);
        constructor(readonly cents: number) {}
      }
      const { send } = route(echo, [make.json(), change((cents) => new Amount(cents))]);
      assert.match(await warningsOf(async () => assertOnce(send)), /keepBody/);
    });
    async function assertOnce(send: (request?: Call) => ReturnType<typeof call>): Promise<void> {
      const first = assertFirst(await send());
      assertReplay(await send(), first);
      assertMismatch(await send(json("2")));
    }

    const hidden: Record<string, (amount: number) => unknown> = {
      "a Set": (n) => new Set([n]),
      "a Map": (n) => new Map([["n", n]]),
      "a private field": (n) => new Money(n),
      "a closure": (n) => () => n,
      "a toJSON that hides it": (n) => ({ n, toJSON: () => "***" }),
      "a member that is not enumerable": (n) => Object.defineProperty({}, "n", { value: n }),
    };
    for (const [what, amount] of Object.entries(hidden)) {
      it(`does not take an amount in ${what} for any other, without keepBody`, async () => {
        const { send, rows } = route(echo, [make.json(), change(amount)]);
        assertRefusal(await send(), "failed");
        assert.match(lastLogged(), /JSON cannot show.*keepBody/);
        assert.equal(await rows(), 0);
      });
    }
  });
});
