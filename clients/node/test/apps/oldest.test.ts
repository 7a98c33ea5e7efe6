import { describe } from "node:test";
import { Hono as NewestHono } from "hono-newest";
import { testDatabase } from "../support/database.ts";
import { frameworks, type Mount } from "../support/frameworks.ts";
import { suiteOn } from "../support/matrix.ts";
import { startService } from "../support/service.ts";
import { oldestExpress, oldestFastify, OldestHono } from "./oldest.ts";

const mounts: Record<string, Mount> = {
  "oldest Express": (routes) => frameworks.express(routes, oldestExpress),
  "oldest Fastify": (routes) => frameworks.fastify(routes, oldestFastify),
  "oldest Hono": (routes) => frameworks.hono(routes, OldestHono),
  // The other tests keep to version 4, the last that declares Node.js 20.
  "newest Hono": (routes) => frameworks.hono(routes, NewestHono as never),
};

describe("the shared suite", () => {
  const { address } = testDatabase("C");
  for (const [name, mount] of Object.entries(mounts)) {
    describe(`on the ${name}`, () => suiteOn(() => startService(mount, "pg", address), "all"));
  }
});
