// What a part found, as Markdown that reads as well on a terminal as in the docs.
import { markdownTable } from "markdown-table";
import { median, quantile } from "../statistics.ts";
import type { Chart } from "./chart.ts";

export interface Target {
  figure: string;
  series: number[];
  relation: "at most" | "at least" | "above";
  bound: number;
  decimals?: number;
}

export interface Report {
  /** Each table starts with its heading row. */
  tables: string[][][];
  targets: Target[];
  chart?: Chart;
}

export function format(value: number, decimals = 0): string {
  return value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** The median, with the lower and upper quartile. */
export function withSpread(series: number[], decimals = 0): string {
  if (series.length === 0) return "";
  const at = (fraction: number): string => format(quantile(series, fraction), decimals);
  return series.length === 1 ? at(0.5) : `${at(0.5)} (${at(0.25)} to ${at(0.75)})`;
}

export function latencyCells(milliseconds: number[]): string[] {
  return [0.5, 0.99].map((fraction) => format(quantile(milliseconds, fraction), 2));
}

function meets(target: Target, value: number): boolean {
  const { relation, bound } = target;
  return { "at most": value <= bound, "at least": value >= bound, above: value > bound }[relation];
}

export function isMet(target: Target): boolean {
  return meets(target, median(target.series));
}

function verdict(target: Target): string {
  const isClear = meets(target, quantile(target.series, 0.25)) === meets(target, quantile(target.series, 0.75));
  return (isMet(target) ? "met" : "MISSED") + (isClear ? "" : ", within the spread");
}

export function toMarkdown(report: Report): string {
  const targets = report.targets.map((target) => [
    target.figure,
    withSpread(target.series, target.decimals ?? 2),
    `${target.relation} ${format(target.bound, target.decimals ?? 2)}`,
    verdict(target),
  ]);
  return [...report.tables, [["Figure", "Measured", "Target", "Result"], ...targets]]
    .map((table) => markdownTable(table))
    .join("\n\n");
}
