// The packed package in an empty project, with the code of README.md, as a new user meets it.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import express from "express";
import { idempotency, sendProblem } from "idempotency-pg/express";
import Stripe from "stripe";
import { assertFirst, assertMismatch, assertReplay, call, listen } from "../../suite/src/http.ts";
import { testDatabase } from "./support/database.ts";

const read = (path: string): string => readFileSync(new URL(path, import.meta.url), "utf8");
const { packages } = JSON.parse(read("../../../package-lock.json")) as { packages: Record<string, { version: string }> };
const locked = (name: string): string => `${name}@${packages[`node_modules/${name}`]!.version}`;

describe("the packed package", () => {
  const db = testDatabase();
  const project = mkdtempSync(join(tmpdir(), "idempotency-pg-"));
  const options = { cwd: project, env: { ...process.env, PGUSER: db.name, PGDATABASE: db.name, PORT: "0" } };
  const run = async (command: string, ...args: string[]): Promise<string> =>
    (await promisify(execFile)(command, args, options).catch((error: Error & { stdout: string }) => {
      throw new Error(error.message + error.stdout);
    })).stdout;
  const load = async (file: string) =>
    (await import(pathToFileURL(join(project, file)).href)) as Record<string, (...args: unknown[]) => Promise<unknown>>;
  const orders = (item: string): Promise<number> => db.value("SELECT count(*)::integer FROM orders WHERE item = $1", item);

  before(async () => {
    writeFileSync(join(project, "package.json"), "{}");
    const others = ["express", "pg", "hono", "@hono/node-server", "drizzle-orm", "fastify", "postgres", "got", "ky",
      "@redis/client", "@types/express", "@types/pg", "@types/node", "rxjs", "reflect-metadata", "@opentelemetry/api"];
    // The newest versions of these are only ES modules.
    const requirable = ["@nestjs/common@10.4.0", "@nestjs/core@10.4.0", "kysely@0.28.21"];
    await run("npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", process.env.TARBALL!, ...requirable, ...others.map(locked));
    for (const [, code] of read("../README.md").matchAll(/^```js\n(.*?)^```/gms)) {
      writeFileSync(join(project, /^\/\/ (\S+)\n/.exec(code!)![1]!), code!);
    }
  });
  after(() => rmSync(project, { recursive: true }));

  // The first example prepares the database for all the others.
  for (const name of ["express", "hono", "fastify"]) {
    it(`runs the example for ${name}`, async (t) => {
      const service = spawn(process.execPath, [`${name}.mjs`], { ...options, stdio: ["ignore", "pipe", "inherit"] });
      t.after(() => service.kill());
      const [line] = (await Promise.race([once(service.stdout, "data"), once(service, "exit")])) as [Buffer];
      const url = `http://127.0.0.1:${/port \D*(\d+)/.exec(String(line))![1]}`;

      const request = { key: name, body: JSON.stringify({ item: name }) };
      const first = assertFirst(await call(url, request));
      assert.match(first.body.toString(), /^\{"id":\d+\}$/);
      assertReplay(await call(url, request), first);
      assertMismatch(await call(url, { key: name }));
      assert.equal(await orders(name), 1);
    });
  }

  it("runs the example of a consumer", async () => {
    const { consume } = await load("consumer.mjs");
    const message = { id: "1", body: { item: "queued" } };
    assert.deepEqual([await consume!(db.pool, message), await consume!(db.pool, message)], [true, false]);
    assert.equal(await orders("queued"), 1);
  });

  it("runs the example of a leased job", async () => {
    const { payOut } = await load("consumer.mjs");
    const pay = () => payOut!(db.pool, { transfer: () => randomUUID() }, { id: "1" }) as Promise<{ result: string }>;
    const { result } = await pay();
    assert.match(result, /^[-\w]{36}$/);
    assert.deepEqual(await pay(), { result, replayed: true });
  });

  it("runs the example of a leased route", async (t) => {
    const { ordersRoute } = await load("orders.mjs");
    const charge = t.mock.fn(({ item }: { item: string }) => ({ declined: item === "declined" }));
    const route = (await ordersRoute!(db.pool, { charge }, () => "alice")) as express.RequestHandler;
    const server = await listen(express().use(route));
    t.after(server.close);

    const request = { key: "charged", body: JSON.stringify({ item: "charged" }) };
    const first = assertFirst(await call(server.url, request));
    assertReplay(await call(server.url, request), first);
    assert.deepEqual([charge.mock.callCount(), await orders("charged")], [1, 1]);
    assert.equal((await call(server.url, { key: "declined", body: JSON.stringify({ item: "declined" }) })).status, 402);
  });

  it("runs the example of a checkout, which passes the same key in each attempt", async (t) => {
    const { checkout } = await load("checkout.mjs");
    t.mock.method(console, "error", () => {});
    const keys: unknown[] = [];
    const provider = await listen((req, res) => {
      keys.push(req.resume().headers["idempotency-key"]);
      res.writeHead(keys.length === 1 ? 500 : 200).end(keys.length === 1 ? '{"error": {}}' : '{"id": "ch_1"}');
    });
    const stripe = new Stripe("sk_test_1", { host: "127.0.0.1", port: new URL(provider.url).port, protocol: "http", maxNetworkRetries: 0, telemetry: false });
    const server = await listen(express().use(idempotency({ pool: db.pool, scope: () => "alice" }), async (_req: express.Request, res: express.Response) => {
      res.status(201).json(await checkout!(db.pool, stripe, { item: "checked out", amount: 100 }));
    }, sendProblem));
    t.after(provider.close);
    t.after(server.close);
    const statuses = [];
    for (let i = 0; i < 3; i++) statuses.push((await call(server.url, { key: "checkout" })).status);
    assert.deepEqual([statuses, keys, await orders("checked out")], [[500, 201, 201], [keys[0], keys[0]], 1]);
  });

  it("runs the example of a webhook", async (t) => {
    const { webhook } = await load("webhook.mjs");
    const stripe = new Stripe("sk_test_1");
    const server = await listen(express().use(await webhook!(db.pool, stripe, "whsec_1") as express.Router));
    t.after(server.close);
    async function deliver(secret: string, pending: number): Promise<number> {
      const payload = JSON.stringify({ id: "evt_1", object: "event", pending_webhooks: pending, data: { object: { id: "credit" } } });
      const headers = { "Stripe-Signature": stripe.webhooks.generateTestHeaderString({ payload, secret }) };
      return (await call(server.url, { path: "/webhook", body: payload, headers })).status;
    }
    assert.deepEqual([await deliver("forged", 2), await deliver("whsec_1", 2), await deliver("whsec_1", 1), await orders("credit")], [400, 200, 200, 1]);
  });

  it("runs the examples of onOutcome", async (t) => {
    const { metrics } = createRequire(join(project, "package.json"))("@opentelemetry/api") as { metrics: { setGlobalMeterProvider(provider: object): void } };
    const add = t.mock.fn<(count: number, attributes: object) => void>();
    metrics.setGlobalMeterProvider({ getMeter: () => ({ createCounter: () => ({ add }) }) });
    const log = t.mock.method(console, "log", () => {});
    for (const onOutcome of Object.values(await load("outcomes.mjs"))) {
      const server = await listen(express().use(idempotency({ pool: db.pool, scope: () => "alice", onOutcome }), (_req, res) => res.sendStatus(201)));
      t.after(server.close);
      await call(server.url, { key: "told" });
    }
    assert.deepEqual(add.mock.calls.map((made) => made.arguments), [[1, { outcome: "new", method: "POST" }]]);
    assert.deepEqual(JSON.parse(log.mock.calls[0]!.arguments[0] as string), { outcome: "replay", key: "told", scope: "alice", method: "POST", path: "/orders", status: 201 });
  });

  it("runs the example of an error format", async () => {
    const { formatProblem } = await load("stripe-format.mjs");
    const response = (await formatProblem!({ status: 422, type: "type", message: "message" })) as Response;
    assert.deepEqual(await response.json(), { error: { type: "idempotency_error", code: "type", message: "message" } });
  });

  for (const client of ["withThisPackage", "withGot", "withKy"]) {
    it(`retries a 409 ${client}`, async (t) => {
      const keys: unknown[] = [];
      const server = await listen((req, res) => {
        keys.push(req.headers["idempotency-key"]);
        res.writeHead(keys.length === 1 ? 409 : 201, { "Retry-After": "1" }).end();
      });
      t.after(server.close);
      await (await load("clients.mjs"))[client]!(server.url, "key", {});
      assert.match(keys.join(), /^("?key"?),\1$/);
    });
  }

  it("can be required, also by a Node.js that cannot require an ES module", async () => {
    const { exports } = JSON.parse(read("../package.json")) as { exports: object };
    const names = JSON.stringify(Object.keys(exports).map((path) => join("idempotency-pg", path)));
    const script = `${names}.map((name) => Object.keys(require(name)).sort()).join()`;
    const loaded = await run(process.execPath, "--print", script);
    assert.match(loaded, /install.*guard.*fromPrisma.*Idempotent/);
    assert.equal(await run(process.execPath, "--no-experimental-require-module", "--print", script), loaded);
  });

  it("gives a handler the type of its driver's transaction", async () => {
    copyFileSync(new URL("support/typed.ts", import.meta.url), join(project, "typed.mts"));
    await run("tsc", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "typed.mts");
  });

  it("installs from a git URL, by the README's command", async (t) => {
    const cwd = mkdtempSync(join(tmpdir(), "idempotency-git-"));
    t.after(() => rmSync(cwd, { recursive: true }));
    const command = /^npm install express pg (".*")$/m.exec(read("../README.md"))![1]!;
    const script = `set -e; git="git --git-dir=repository.git -c user.name=test -c user.email=test@example.com"
      git init -q --bare repository.git; $git --work-tree="$ROOT" add -A; $git --work-tree="$ROOT" commit -qm test
      REPOSITORY=file://$PWD/repository.git COMMIT=$($git rev-parse HEAD)
      echo {} >package.json; npx --yes npm@11 install --prefer-offline --no-audit ${command} >&2
      node --print 'typeof require("idempotency-pg/express").idempotency'`;
    // npm installs the optional peers to build the package. With these, none of them fetches or compiles anything.
    const quiet = { CHECKPOINT_DISABLE: "1", PRISMA_SCHEMA_ENGINE_BINARY: "/bin/false", npm_config_nodedir: cwd };
    const { stdout } = await promisify(execFile)("bash", ["-c", script], { cwd, env: { ...process.env, ...quiet, ROOT: process.cwd() } });
    assert.equal(stdout, "function\n");
  });

  it("prints the script for a migration", async () => {
    assert.equal(await run("node_modules/.bin/idempotency-pg", "sql"), await run(join(process.cwd(), "run"), "installer"));
  });
});
