// A production build of Next.js, which bundles and minifies the package.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { cpSync } from "node:fs";
import { createRequire } from "node:module";
import { after, before, describe, it } from "node:test";
import { promisify } from "node:util";
import { assertFirst, assertMismatch, assertReplay, call, until } from "../../../suite/src/http.ts";
import { testDatabase } from "../support/database.ts";
import { freshProject, here } from "./build.ts";

describe("Next.js", () => {
  const db = testDatabase("C");
  let url: string;
  let stop: (() => Promise<unknown>) | undefined;
  after(() => stop?.());

  before(async () => {
    const cwd = freshProject(here("generated"));
    cpSync(here("next"), cwd, { recursive: true });
    const next = createRequire(import.meta.url).resolve("next/dist/bin/next");
    const env = { ...process.env, NEXT_TELEMETRY_DISABLED: "1", PGUSER: db.name, PGDATABASE: db.name };
    await promisify(execFile)(process.execPath, [next, "build"], { cwd, env });

    const server = spawn(process.execPath, [next, "start", "--hostname", "127.0.0.1", "--port", "0"], { cwd, env });
    const closed = once(server, "close");
    stop = () => (server.kill("SIGKILL"), closed);
    let output = "";
    for (const stream of [server.stdout, server.stderr]) stream.on("data", (text) => (output += text));
    await until("Next.js is ready", () => (assert.equal(server.exitCode, null, output), output.includes("Ready")));
    url = /http:\/\/127\.0\.0\.1:\d+/.exec(output)![0];
  });

  function visit(method: string, ending: string) {
    const mark = randomUUID();
    const send = (more = {}) => call(url, { key: mark, method, body: JSON.stringify({ mark, ending, ...more }) });
    return { send, rows: () => db.rows(mark) };
  }

  for (const [method, ending, status] of [["POST", "redirect", 307], ["POST", "permanentRedirect", 308], ["PUT", "redirect", 307], ["PATCH", "redirect", 307]] as const) {
    it(`commits and replays ${ending}() in ${{ POST: "a route", PUT: "a lease's finish", PATCH: "the middleware" }[method]}`, async () => {
      const { send, rows } = visit(method, ending);
      const first = assertFirst(await send(), status);
      assert.match(first.headers.location!, /^\/receipts\/\d+;a$/);
      assertReplay(await send(), first);
      assertMismatch(await send({ amount: 1 }));
      assert.equal(await rows(), 1);
    });
  }

  it("rolls back after notFound()", async () => {
    const { send, rows } = visit("POST", "notFound");
    assertFirst(await send(), 404);
    assertFirst(await send(), 404);
    assert.equal(await rows(), 0);
  });

  it("commits once() in a Server Action that redirects, and compares its form", async () => {
    const [action] = /\$ACTION_ID_\w+/.exec(await (await fetch(`${url}/action`)).text())!;
    const key = randomUUID();
    async function submit(mark: string): Promise<unknown> {
      const body = new FormData();
      for (const [name, value] of Object.entries({ [action]: "", key, mark })) body.set(name, value);
      const { status, headers } = await fetch(`${url}/action`, { method: "POST", body, headers: { Origin: url }, redirect: "manual" });
      return headers.get("Location") ?? status;
    }
    assert.deepEqual([await submit(key), await submit(key), await submit("another")], ["/receipt", "/repeated", 500]);
    assert.deepEqual([await db.rows(key), await db.rows("another")], [1, 0]);
  });
});
