import { describe } from "node:test";
import { testDatabase } from "./support/database.ts";
import { suiteOnStacks } from "./support/matrix.ts";

describe("the shared suite on the portable edition", () => suiteOnStacks(testDatabase("portable").address, [
  ["express", "pg", "all"],
  ["hono", "postgres", "transactions"],
  ["fastify", "prisma", "transactions"],
]));
