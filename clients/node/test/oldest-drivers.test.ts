// Runs some of the other tests again, in a project that has the oldest version of each database library in package.json.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url));
const { peerDependencies } = JSON.parse(readFileSync(here("../package.json"), "utf8")) as { peerDependencies: Record<string, string> };
const oldest = (name: string): string => /[\d.]+/.exec(peerDependencies[name]!)![0];

describe("the oldest versions of the database libraries", () => {
  const project = mkdtempSync(join(tmpdir(), "idempotency-pg-"));
  const tests = join(project, "clients/node/test");
  // Prisma fetches no engine if it is given a file for each. The tests use its Rust engine as WebAssembly.
  const prisma = { CHECKPOINT_DISABLE: "1", PRISMA_SCHEMA_ENGINE_BINARY: "/bin/false", PRISMA_QUERY_ENGINE_LIBRARY: "/bin/false" };
  const env = { ...process.env, ...prisma, NODE_TEST_CONTEXT: undefined };
  const run = async (command: string, ...args: string[]): Promise<string> =>
    (await promisify(execFile)(command, args, { cwd: project, env }).catch((error: Error & { stdout: string }) => {
      throw new Error(error.message + error.stdout);
    })).stdout;

  before(async () => {
    writeFileSync(join(project, "package.json"), '{ "type": "module" }');
    const libraries = ["pg", "knex", "kysely", "drizzle-orm", "@prisma/client", "@redis/client", "@electric-sql/pglite"];
    await run("npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--legacy-peer-deps", process.env.TARBALL!,
      ...libraries.map((name) => `${name}@${oldest(name)}`),
      ...["prisma", "@prisma/adapter-pg"].map((name) => `${name}@${oldest("@prisma/client")}`),
      `postgres3@npm:postgres@${oldest("postgres")}`, "postgres@4.0.0");
    cpSync(here("../../suite"), join(project, "clients/suite"), { recursive: true });
    cpSync(here("."), tests, { recursive: true, filter: (path) => !/\/(?:apps|generated|tsconfig\.json)$/.test(path) });

    // The tests find the portable edition through this.
    writeFileSync(join(project, "run"), `#!/bin/sh\nexec "${here("../../../run")}" "$@"\n`, { mode: 0o755 });

    const schema = join(tests, "prisma/schema.prisma");
    writeFileSync(schema, readFileSync(schema, "utf8")
      .replace(/provider = "prisma-client"[^}]*/, 'provider = "prisma-client-js"\npreviewFeatures = ["driverAdapters"]\n')
      .replace('provider = "postgresql"', '$&\nurl = "postgresql://localhost/unused"'));
    await run("node_modules/.bin/prisma", "generate", "--schema", schema);
    const client = join(project, "node_modules/.prisma/client/wasm.js");
    writeFileSync(client, readFileSync(client, "utf8").replace("(await import('#wasm-engine-loader')).default",
      "{ default: new WebAssembly.Module(require('fs').readFileSync(`${__dirname}/query_engine_bg.wasm`)) }"));
    mkdirSync(join(tests, "prisma/generated"));
    writeFileSync(join(tests, "prisma/generated/client.ts"), `import { createRequire } from "node:module";
      export const { PrismaClient } = createRequire(import.meta.url)("../../../../../node_modules/.prisma/client/wasm.js");`);
  });
  after(() => rmSync(project, { recursive: true }));

  const SELECTION = {
    "drivers": "^drivers on the C edition$",
    "middleware-drivers": "^the middleware on the C edition$",
    "pglite": "",
    "redis": "",
  };
  for (const [file, pattern] of Object.entries(SELECTION)) {
    it(`pass the tests of ${file}`, async () => {
      const only = pattern ? [`--test-name-pattern=${pattern}`] : [];
      // After these tests, the old libraries sometimes leave something behind that keeps the process alive.
      const runner = ["--import", import.meta.resolve("tsx"), "--test-reporter=spec", "--test-force-exit"];
      const report = await run(process.execPath, ...runner, ...only, join(tests, `${file}.test.ts`));
      assert.match(report, /^ℹ pass [1-9]/m);
    });
  }
});
