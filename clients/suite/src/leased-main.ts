import { describe } from "node:test";
import { parseArgs } from "node:util";
import { handOverSuite, leasedSuite } from "./leased.ts";
import type { Command } from "./process.ts";

const { service, other, thin, crowd, providers } = parseArgs({
  options: { service: { type: "string" }, other: { type: "string" }, thin: { type: "boolean" }, providers: { type: "boolean" }, crowd: { type: "string", default: "200" } },
}).values;

if (service === undefined || !/^\d+$/.test(crowd)) {
  console.error(`usage: leased-main.ts --service '["PROGRAM", "ARGUMENT", ...]' [--thin] [--providers] [--crowd N] [--other '["PROGRAM", ...]']`);
  process.exit(2);
}
const command = (argv: string): Command => ({ argv: JSON.parse(argv) as string[] });
if (other === undefined) describe("leases", () => leasedSuite(command(service), { thin, providers, crowd: Number(crowd) }));
else handOverSuite(command(service), command(other));
