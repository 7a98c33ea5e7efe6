import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import { after, before, describe, it, mock } from "node:test";
import pg from "pg";
import ts from "typescript";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, call, type Call, json, until } from "../../../suite/src/http.ts";
import { testDatabase } from "../support/database.ts";
import { freshProject, here } from "./build.ts";
import type * as Shop from "./nest/shop.ts";

/** Nest needs the metadata of decorators, which only TypeScript's own compiler emits. */
function compile(folder: string, type: "module" | "commonjs"): string {
  mkdirSync(folder, { recursive: true });
  writeFileSync(`${folder}/package.json`, JSON.stringify({ type }));
  const module = type === "module" ? ts.ModuleKind.ES2022 : ts.ModuleKind.CommonJS;
  const compilerOptions = { module, target: ts.ScriptTarget.ES2022, experimentalDecorators: true, emitDecoratorMetadata: true };
  writeFileSync(`${folder}/shop.js`, ts.transpileModule(readFileSync(here("nest/shop.ts"), "utf8"), { compilerOptions }).outputText);
  return folder;
}

describe("NestJS", () => {
  const db = testDatabase("C");
  const pool = new pg.Pool({ ...db.address, max: 3 });
  after(() => pool.end());
  const versions = {
    newest: compile(here("nest/generated"), "module"),
    oldest: compile(freshProject(here("../../../oldest-nest/generated")), "commonjs"),
  };

  for (const [version, folder] of Object.entries(versions)) for (const platform of ["Express", "Fastify"] as const) {
    describe(`in its ${version} version, on ${platform}`, () => {
      const provider = mock.fn((key: string) => Promise.resolve(key));
      const onOutcome = mock.fn();
      let startShop: typeof Shop.startShop;
      let shop: Awaited<ReturnType<typeof startShop>>;
      before(async () => {
        ({ startShop } = await import(`${folder}/shop.js`) as typeof Shop);
        shop = await startShop(platform, pool, provider, { onOutcome, timeoutMs: 600_000 });
      });
      after(() => shop.close());

      function visit(route: string, query = "", url = shop.url) {
        const mark = randomUUID();
        const path = `${route}?mark=${mark}&${query}`;
        const send = (request: Call = {}) => call(url, { key: mark, path, ...request, headers: { "X-User": "alice", ...request.headers } });
        return { mark, path, send, rows: () => db.rows(mark) };
      }

      const answers: [route: string, query: string, status: number, shows: RegExp][] = [
        ["/orders", "", 201, /no-store.*\{"id":\d+,"amount":100\}$/],
        ["/orders", "envelope=1", 201, /\{"data":\{"id":\d+,"amount":100\}\}$/],
        ["/observable", "", 202, /\{"id":\d+\}$/],
        ["/redirect", "", 303, /"location":"\/orders\/\d+"/],
        ["/thrown-redirect", "", 303, /"location":"\/orders\/\d+"/],
        ["/file", "", 201, /octet-stream.*\{"id":\d+\}$/],
        ["/late-file", "", 503, /\{"id":\d+\}$/],
        ["/decline", "", 402, /\{"id":\d+\}$/],
        ["/leased", "envelope=1", 201, /\{"data":\{"id":\d+,"charge":"[-\w]{36}"\}\}$/],
      ];
      for (const [route, query, status, shows] of answers) {
        it(`replays ${route} ${query}`, async () => {
          const { send, rows } = visit(route, query);
          const first = assertFirst(await send(), status);
          assert.match(JSON.stringify(first.headers) + first.body.toString(), shows);
          assertReplay(await send(), first);
          assertMismatch(await send({ body: '{"amount": 101}' }));
          assert.equal(await rows(), 1);
        });
      }

      const failures: Record<string, [route: string, query: string, Call, status: number, rows: number]> = {
        "a guard's refusal": ["/orders", "", { headers: { "X-User": undefined } }, 403, 0],
        "a pipe's refusal": ["/orders", "", { body: '{"amount": "lots"}' }, 400, 0],
        "an HttpException": ["/orders", "", { body: '{"amount": -1}' }, 400, 1],
        "an exception that a filter answers": ["/orders", "", { body: '{"amount": 0}' }, 410, 1],
        "an exception of an outer interceptor": ["/orders", "reject=1", {}, 400, 1],
        ...(platform === "Express" && { "next(error)": ["/next", "", {}, 400, 1] }),
      };
      for (const [what, [route, query, request, status, written]] of Object.entries(failures)) {
        it(`${written ? "replays" : "leaves the key free after"} ${what}`, async () => {
          const { mark, send, rows } = visit(route, query);
          const first = assertFirst(await send(request), status);
          assert.equal(await rows(), written);
          if (written) assertReplay(await send(request), first);
          else assertFirst(await send({ path: `/orders?mark=${mark}` }));
        });
      }

      it("refuses a request without a key", async () => assertRefusal(await visit("/orders").send({ key: undefined }), "key-missing"));

      it("keeps overlapping requests apart on a small pool", async () => {
        await Promise.all(Array.from({ length: 20 }, async (_, i) => {
          const { send, rows } = visit("/orders");
          assertFirst(await send({ body: `{"amount": ${i % 2}}` }), i % 2 ? 201 : 410);
          assert.equal(await rows(), 1);
        }));
      });

      it("frees the key if an outer interceptor has given up before the controller", async () => {
        const { mark, send, rows } = visit("/slow", "impatient=before");
        onOutcome.mock.resetCalls();
        assertFirst(await send(), 408);
        await until("the attempt ends", () => onOutcome.mock.callCount() > 0);
        assert.equal(await rows(), 0);
        assertFirst(await send({ path: `/orders?mark=${mark}` }));
      });

      it("does not repeat a write that comes after an outer interceptor has given up", async () => {
        const { send, rows } = visit("/slow", "impatient=during");
        let goOn!: (key: string) => void;
        provider.mock.mockImplementationOnce(() => new Promise((resolve) => (goOn = resolve)));
        assertFirst(await send(), 408);
        goOn("");
        await until("it has written", async () => (await rows()) === 1);
        assert.deepEqual([(await send()).headers["idempotent-replayed"], await rows()], ["true", 1]);
      });

      it("commits for a client that has left", async () => {
        const { mark, path, send, rows } = visit("/slow");
        const request = http.request(shop.url + path, { method: "POST", headers: { "Idempotency-Key": mark, "X-User": "alice" } });
        provider.mock.mockImplementationOnce(async () => {
          request.destroy();
          // The service has seen the hang-up by the time it has answered a later request.
          await send({ key: undefined, headers: { "X-User": undefined } });
          return "";
        });
        onOutcome.mock.resetCalls();
        await assert.rejects(once(request.end(), "response"));
        await until("the attempt ends", () => onOutcome.mock.callCount() > 0);
        const { status, headers } = await send({ body: "", headers: { "Content-Type": undefined } });
        assert.deepEqual([status, headers["idempotent-replayed"], await rows()], [201, "true", 1]);
      });

      it("goes on from a lease's step", async () => {
        const { send, rows } = visit("/leased", "fail=1");
        provider.mock.resetCalls();
        assertFirst(await send(), 410);
        assert.deepEqual([json(assertFirst(await send())).charge], provider.mock.calls.map((made) => made.arguments[0]));
        assert.equal(await rows(), 1);
      });

      it("compares a form", async () => {
        const { send } = visit("/orders");
        const form = (body: string): Call => ({ body, headers: { "Content-Type": "application/x-www-form-urlencoded" } });
        const first = assertFirst(await send(form("amount=1&b=2")));
        assertReplay(await send(form("b=2&amount=1")), first);
        assertMismatch(await send(form("amount=2&b=2")));
      });

      for (const route of platform === "Express" ? ["/upload-inside", "/upload-before"] : []) {
        it(`stores the file of ${route} once, and compares it`, async () => {
          const { send, rows } = visit(route);
          const upload = (boundary: string, content: string): Call => ({
            headers: { "Content-Type": `multipart/form-data; boundary=${boundary}` },
            body: `--${boundary}\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n${content}\r\n--${boundary}--\r\n`,
          });
          const before = shop.uploads.length;
          const first = assertFirst(await send(upload("x", "one")));
          assertReplay(await send(upload("y", "one")), first);
          assertMismatch(await send(upload("x", "two")));
          assert.deepEqual([json(first).size, await rows(), shop.uploads.length - before], [3, 1, 1]);
        });
      }

      const headerOf = ({ swagger }: typeof shop, path: string) =>
        (swagger.paths[path]!.post!.parameters as { name: string; required: boolean }[]).find(({ name }) => name === "Idempotency-Key");

      it("adds the header to Swagger's description", () => {
        assert.deepEqual([shop.swagger.paths["/orders"]!.post!.summary, headerOf(shop, "/orders")?.required], ["Buy", true]);
        assert.equal(headerOf(shop, "/whole")?.required, true);
      });

      it("covers a whole controller, and no other route", async () => {
        const [whole, plain] = [visit("/whole"), visit("/plain")];
        for (const { send } of [whole, whole, plain, plain]) await send();
        assert.deepEqual([await whole.rows(), await plain.rows()], [1, 2]);
      });

      it("covers every route with global, and steps aside for those with a guard of their own", async (t) => {
        const all = await startShop(platform, pool, provider, { global: true, onOutcome });
        t.after(all.close);
        for (const route of ["/plain", "/whole", "/leased"]) {
          const { send, rows } = visit(route, "", all.url);
          onOutcome.mock.resetCalls();
          const first = assertFirst(await send());
          assertReplay(await send(), first);
          assert.deepEqual([await rows(), onOutcome.mock.callCount()], [1, 2]);
        }
        assertFirst(await visit("/plain", "", all.url).send({ key: undefined }));
        assert.equal(headerOf(all, "/plain")?.required, false);
      });

      if (version === "oldest" || platform === "Fastify") return;

      it("does not start without a scope", () => assert.rejects(startShop(platform, pool, provider, { scope: undefined }), /scope is required/));
    });
  }
});
