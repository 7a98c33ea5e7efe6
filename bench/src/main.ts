// main.ts SIZE DOCS_FOLDER PART..., for tools/bench.sh, which has started the cluster.
import assert from "node:assert/strict";
import { describeMachine } from "./machine.ts";
import { publishRegion, publishReport } from "./output/publish.ts";
import { isMet, type Report, toMarkdown } from "./output/report.ts";
import { type Sizes, SIZES } from "./sizes.ts";

interface Part {
  title: string;
  run(sizes: Sizes): Promise<Report>;
}

const [sizeName = "", docs, ...partNames] = process.argv.slice(2);
const sizes = SIZES[sizeName];
assert(sizes && docs, "start with ./run bench");

// A signal alone would skip the handlers that stop Redis.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const reports = new Map<string, Report>();
for (const name of partNames) {
  const part = (await import(`./parts/${name}.ts`)) as Part;
  console.error(`== ${name}`);
  const report = await part.run(sizes);
  console.log(`\n## ${part.title}\n\n${toMarkdown(report)}\n`);
  reports.set(name, report);
}

// Only now, so that a run which fails publishes nothing.
const machine = await describeMachine();
await publishRegion(docs, "hardware", machine);
for (const [name, report] of reports) await publishReport(docs, name, report);

const targets = [...reports.values()].flatMap((report) => report.targets);
console.log(machine);
console.log(
  sizeName === "tiny"
    ? "Every contender did the right work. At this size the timings mean nothing."
    : `${targets.filter(isMet).length} of ${targets.length} targets met, in ${Math.round(process.uptime())} s.`,
);
