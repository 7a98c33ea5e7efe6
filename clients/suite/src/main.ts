import { parseArgs } from "node:util";
import { correctionCases } from "./corrections.ts";
import { httpSuite, transactionCases } from "./suite.ts";
import { type Feature, FEATURES, target } from "./visitor.ts";

const { positionals: [url, ...others], values } = parseArgs({
  allowPositionals: true,
  options: { "without": { type: "string", multiple: true }, "transactions-only": { type: "boolean" }, "corrections": { type: "boolean" } },
});
const without = (values.without ?? []) as Feature[];

if (url === undefined || others.length > 0 || !without.every((feature) => FEATURES.includes(feature))) {
  console.error(`usage: main.ts URL [--transactions-only] [--corrections] [--without ${FEATURES.join(" | ")}]...`);
  process.exit(2);
}
if (values["transactions-only"]) transactionCases(target(() => url, without));
else httpSuite(() => url, without);
if (values.corrections) correctionCases(target(() => url, without));
