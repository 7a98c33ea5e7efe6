import { after, before, describe } from "node:test";
import { startPgBouncer } from "../../suite/src/pgbouncer.ts";
import { testDatabase } from "./support/database.ts";
import { suiteOnStacks } from "./support/matrix.ts";

describe("the shared suite through PgBouncer in transaction mode", () => {
  const address = { ...testDatabase("C").address, host: process.env.PGHOST!, port: Number(process.env.PGPORT), pooled: true };
  let stop: () => Promise<void>;
  before(async () => {
    const bouncer = await startPgBouncer(address);
    address.host = bouncer.address.host;
    stop = bouncer.stop;
  });
  after(() => stop());

  // Drizzle and Knex send the guard's statements as node-postgres or postgres.js does.
  suiteOnStacks(address, [
    ["express", "pg", "transactions"],
    ["fastify", "pg-pipeline", "transactions"],
    ["fetch", "postgres", "transactions"],
    ["express", "postgres3", "transactions"],
    ["hono", "kysely", "transactions"],
    ["fastify", "prisma", "transactions"],
  ]);
});
