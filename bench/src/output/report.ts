// What a part found, as Markdown that reads as well on a terminal as in the docs.
import { markdownTable } from "markdown-table";
import { quantile } from "../statistics.ts";
import type { Chart } from "./chart.ts";
import { format, withSpread } from "./format.ts";

export type Target = [relation: "at most" | "at least" | "above", bound: number];

export interface Figure {
  name: string;
  series: number[];
  /** Shown on the terminal alone. */
  target?: Target;
  decimals?: number;
  /** One of the tables has it, so the page does not repeat it. */
  isInTable?: boolean;
}

export interface Report {
  /** Each table starts with its heading row. */
  tables: string[][][];
  figures: Figure[];
  /** The README's table. */
  headlines?: string;
  chart?: Chart;
}

export function joinReports(reports: Report[]): Report {
  return { tables: reports.flatMap(({ tables }) => tables), figures: reports.flatMap(({ figures }) => figures) };
}

function verdict(series: number[], [relation, bound]: Target): string {
  const isMetAt = (fraction: number): boolean => {
    const value = quantile(series, fraction);
    return { "at most": value <= bound, "at least": value >= bound, above: value > bound }[relation];
  };
  return (isMetAt(0.5) ? "met" : "MISSED") + (isMetAt(0.25) === isMetAt(0.75) ? "" : ", within the spread");
}

function joinTables(tables: string[][][]): string {
  return tables
    .filter((table) => table.length > 1)
    .map((table) => markdownTable(table))
    .join("\n\n");
}

export function forPage({ tables, figures }: Report): string {
  const rows = figures
    .filter(({ isInTable }) => !isInTable)
    .map(({ name, series, decimals = 2 }) => [name, withSpread(series, decimals)]);
  return joinTables([...tables, [["Figure", "Measured"], ...rows]]);
}

export function forTerminal({ tables, figures }: Report): string {
  const rows = figures.map(({ name, series, target, decimals = 2 }) => [
    name,
    withSpread(series, decimals),
    ...(target ? [`${target[0]} ${format(target[1], decimals)}`, verdict(series, target)] : []),
  ]);
  return joinTables([...tables, [["Figure", "Measured", "Target", "Result"], ...rows]]);
}
