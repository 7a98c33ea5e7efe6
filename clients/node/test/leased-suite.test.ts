// The shared cases for leased routes: all of them on Express, on both editions, and a few on the other frameworks.
import { describe } from "node:test";
import { fileURLToPath } from "node:url";
import { leasedSuite } from "../../suite/src/leased.ts";
import { type Edition, testDatabase } from "./support/database.ts";

const service = fileURLToPath(new URL("support/leased-service.ts", import.meta.url));
const stacks: [framework: string, Edition][] = [
  ["express", "C"], ["express", "portable"], ["fastify", "C"], ["hono", "portable"], ["fetch", "C"],
];

for (const [framework, edition] of stacks) describe(`leases with ${framework} on the ${edition} edition`, () => {
  const { user, database } = testDatabase(edition).address;
  const argv = [process.execPath, "--import", "tsx", service, framework];
  leasedSuite({ argv, env: { PGUSER: user, PGDATABASE: database } }, { thin: framework !== "express", providers: true });
});
