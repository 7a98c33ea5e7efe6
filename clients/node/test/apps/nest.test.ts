import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import { after, before, describe, it, mock } from "node:test";
import { apart, joining } from "idempotency-pg/joining";
import pg from "pg";
import ts from "typescript";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, call, type Call, json, until } from "../../../suite/src/http.ts";
import { testDatabase } from "../support/database.ts";
import { type Address, type Driver, drivers } from "../support/drivers.ts";
import { suiteOn } from "../support/matrix.ts";
import { startService } from "../support/service.ts";
import { warningsOf } from "../support/warnings.ts";
import { freshProject, here } from "./build.ts";
import type * as Shop from "./nest/shop.ts";
import type * as Suite from "./nest/suite.ts";

const { Pool } = joining(pg);

/** Nest needs the metadata of decorators, which only TypeScript's own compiler emits. */
function compile(folder: string, type: "module" | "commonjs"): string {
  mkdirSync(folder, { recursive: true });
  writeFileSync(`${folder}/package.json`, JSON.stringify({ type }));
  const module = type === "module" ? ts.ModuleKind.ES2022 : ts.ModuleKind.CommonJS;
  const compilerOptions = { module, target: ts.ScriptTarget.ES2022, experimentalDecorators: true, emitDecoratorMetadata: true };
  for (const name of ["shop", "suite"]) {
    writeFileSync(`${folder}/${name}.js`, ts.transpileModule(readFileSync(here(`nest/${name}.ts`), "utf8"), { compilerOptions }).outputText);
  }
  return folder;
}

/** Takes no notice of `db`, as a service with an injected pool does. */
function injected(address: Address): Driver {
  const plain = drivers.pg(address);
  const pool = new Pool(address).on("error", () => {});
  return {
    ...plain,
    source: pool,
    write: (_db, mark) => plain.write(pool, mark),
    run: (_db, statement) => plain.run(pool, statement),
    nest: (_db, body) => plain.nest(pool, body),
    outside: () => apart(() => pool.query("SELECT 1")),
    close: () => Promise.all([pool.end(), plain.close()]),
  };
}

describe("NestJS", () => {
  const db = testDatabase("C");
  const pool = new Pool({ ...db.address, max: 3 });
  after(() => pool.end());
  const versions = {
    newest: compile(here("nest/generated"), "module"),
    oldest: compile(freshProject(here("../../../oldest-nest/generated")), "commonjs"),
  };

  describe("in the shared suite", () => suiteOn(async () => {
    const { mountNest } = await import(`${versions.newest}/suite.js`) as typeof Suite;
    return startService(mountNest, injected, db.address);
  }, "all", ["late-queries"]));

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

      const failures: Record<string, [route: string, query: string, Call, status: number]> = {
        "a guard's refusal": ["/orders", "", { headers: { "X-User": undefined } }, 403],
        "a pipe's refusal": ["/orders", "", { body: '{"amount": "lots"}' }, 400],
        "an HttpException": ["/orders", "", { body: '{"amount": -1}' }, 400],
        "an exception that a filter answers": ["/orders", "", { body: '{"amount": 0}' }, 410],
        "an exception of an outer interceptor": ["/orders", "reject=1", {}, 400],
        ...(platform === "Express" && { "next(error)": ["/next", "", {}, 400] }),
      };
      for (const [what, [route, query, request, status]] of Object.entries(failures)) {
        it(`rolls back and leaves the key free after ${what}`, async () => {
          const { mark, send, rows } = visit(route, query);
          assertFirst(await send(request), status);
          assert.equal(await rows(), 0);
          assertFirst(await send({ path: `/orders?mark=${mark}` }));
        });
      }

      it("refuses a request without a key", async () => assertRefusal(await visit("/orders").send({ key: undefined }), "key-missing"));

      it("keeps overlapping requests apart on a small pool", async () => {
        await Promise.all(Array.from({ length: 20 }, async (_, i) => {
          const { send, rows } = visit("/orders");
          assertFirst(await send({ body: `{"amount": ${i % 2}}` }), i % 2 ? 201 : 410);
          assert.equal(await rows(), i % 2);
        }));
      });

      for (const moment of ["before", "during"]) {
        it(`keeps nothing once an outer interceptor has given up ${moment} the controller`, async () => {
          const { mark, send, rows } = visit("/slow", `impatient=${moment}`);
          onOutcome.mock.resetCalls();
          assertFirst(await send(), 408);
          await until("the attempt ends", () => onOutcome.mock.callCount() > 0);
          assert.equal(await rows(), 0);
          assertFirst(await send({ path: `/orders?mark=${mark}` }));
        });
      }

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
        it(`compares the file of ${route}`, async () => {
          const { send, rows } = visit(route);
          const upload = (boundary: string, content: string): Call => ({
            headers: { "Content-Type": `multipart/form-data; boundary=${boundary}` },
            body: `--${boundary}\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n${content}\r\n--${boundary}--\r\n`,
          });
          const first = assertFirst(await send(upload("x", "one")));
          assertReplay(await send(upload("y", "one")), first);
          assertMismatch(await send(upload("x", "two")));
          assert.deepEqual([json(first).size, await rows()], [3, 1]);
        });
      }

      it("leaves Swagger's description as it is", () => {
        const { summary, parameters } = shop.swagger.paths["/orders"]!.post!;
        assert.deepEqual([summary, parameters], ["Buy", [{ name: "mark", required: true, in: "query", schema: { type: "string" } }]]);
      });

      if (version === "oldest" || platform === "Fastify") return;

      it("warns when the services' pool has not joined", async (t) => {
        const other = await startShop(platform, db.pool, provider, { pool });
        t.after(other.close);
        const warnings = await warningsOf(async () => assertFirst(await visit("/orders", "", other.url).send()));
        assert.match(warnings, /POST \/orders succeeded without a query in the key's transaction/);
      });

      it("does not start without a scope", () => assert.rejects(startShop(platform, pool, provider, { scope: undefined }), /scope is required/));
    });
  }
});
