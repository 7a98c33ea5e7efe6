import { describe } from "node:test";
import { testDatabase } from "../support/database.ts";
import { frameworks, type Mount } from "../support/frameworks.ts";
import { suiteOn } from "../support/matrix.ts";
import { startService } from "../support/service.ts";
import { oldestExpress, oldestFastify, OldestHono } from "./oldest.ts";

const mounts: Record<string, Mount> = {
  Express: (routes) => frameworks.express(routes, oldestExpress),
  Fastify: (routes) => frameworks.fastify(routes, oldestFastify),
  Hono: (routes) => frameworks.hono(routes, OldestHono),
};

describe("the shared suite", () => {
  const { address } = testDatabase("C");
  for (const [name, mount] of Object.entries(mounts)) {
    describe(`on the oldest ${name}`, () => suiteOn(() => startService(mount, "pg", address), "all"));
  }
});
