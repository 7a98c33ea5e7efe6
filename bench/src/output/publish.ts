// Rewriting the marked regions of performance.md.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { toSvg } from "./chart.ts";
import { type Report, toMarkdown } from "./report.ts";

export async function publishRegion(docs: string, region: string, content: string): Promise<void> {
  const path = join(docs, "performance.md");
  const page = await readFile(path, "utf8");
  const opening = `<!-- bench:${region} -->`;
  const closing = `<!-- /bench:${region} -->`;
  const start = page.indexOf(opening);
  const end = page.indexOf(closing, start);

  if (start < 0 || end < 0) throw new Error(`docs/performance.md lacks the markers ${opening} and ${closing}`);
  await writeFile(path, `${page.slice(0, start)}${opening}\n\n${content}\n\n${page.slice(end)}`);
}

export async function publishReport(docs: string, part: string, report: Report): Promise<void> {
  let content = toMarkdown(report);

  if (report.chart) {
    const file = `performance-${part}.svg`;
    await writeFile(join(docs, file), toSvg(report.chart));
    content = `![${report.chart.title}](${file})\n\n${content}`;
  }
  await publishRegion(docs, part, content);
}
