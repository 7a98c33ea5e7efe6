// Numbers as the tables and the charts print them.
import { quantile } from "../statistics.ts";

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
