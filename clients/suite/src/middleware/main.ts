import { describe } from "node:test";
import { parseArgs } from "node:util";
import { middlewareSuite, type Part, PARTS } from "./suite.ts";

const { service, only, crowd } = parseArgs({
  options: { service: { type: "string" }, only: { type: "string", multiple: true, default: PARTS }, crowd: { type: "string", default: "200" } },
}).values;

if (service === undefined || !/^[1-9]\d*$/.test(crowd) || !only.every((part) => PARTS.includes(part as Part))) {
  console.error(`usage: main.ts --service '["PROGRAM", "ARGUMENT", ...]' [--crowd N] [--only ${PARTS.join(" | ")}]...`);
  process.exit(2);
}
describe("the middleware", () => void middlewareSuite({ argv: JSON.parse(service) as string[] }, [...new Set(only as Part[])], Number(crowd)));
