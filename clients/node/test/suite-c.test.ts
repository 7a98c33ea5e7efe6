import { describe } from "node:test";
import { testDatabase } from "./support/database.ts";
import { suiteOnStacks } from "./support/matrix.ts";

// Every driver. All the cases run on each framework, and on each way of sending parameters.
describe("the shared suite on the C edition", () => suiteOnStacks(testDatabase("C").address, [
  ["express", "pg", "all"],
  ["fetch", "postgres", "all"],
  ["hono", "kysely", "all"],
  ["fastify", "prisma", "all"],
  ["fastify", "pg-pipeline", "transactions"],
  ["express", "postgres3", "transactions"],
  ["hono", "drizzle-pg", "transactions"],
  ["hono", "drizzle-postgres", "transactions"],
  ["express", "knex", "transactions"],
]));
