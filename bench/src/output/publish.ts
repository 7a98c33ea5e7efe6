// Rewriting the marked regions of the pages that have figures.
import { readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { toSvg } from "./chart.ts";
import { forPage, type Report } from "./report.ts";

/** The parts that a user reads first. The benchmark's own page has the others. */
const MAIN_PARTS = ["http", "python", "client"];

async function rewriteRegion(path: string, region: string, content: string): Promise<void> {
  const page = await readFile(path, "utf8");
  const opening = `<!-- bench:${region} -->`;
  const closing = `<!-- /bench:${region} -->`;
  const start = page.indexOf(opening);
  const end = page.indexOf(closing, start);

  if (start < 0 || end < 0) throw new Error(`${path} lacks the markers ${opening} and ${closing}`);
  await writeFile(path, `${page.slice(0, start)}${opening}\n\n${content}\n\n${page.slice(end)}`);
}

export async function publish(root: string, part: string, report: Report, machine: string): Promise<void> {
  const { chart, headlines } = report;
  const mainPage = join(root, "docs", "performance.md");
  const page = MAIN_PARTS.includes(part) ? mainPage : join(root, "bench", "README.md");
  let content = forPage(report);

  if (chart) {
    const file = `performance-${part}.svg`;
    await writeFile(join(dirname(page), file), toSvg(chart));
    content = `![${chart.title}](${file})\n\n${content}`;
  }
  await rewriteRegion(page, part, content);
  await rewriteRegion(mainPage, "hardware", machine);
  if (headlines) await rewriteRegion(join(root, "README.md"), "readme", headlines);
}
