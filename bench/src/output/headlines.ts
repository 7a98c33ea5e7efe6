// The README's speed table. Every ratio in it is our speed over the other's, so more is better.
import { markdownTable } from "markdown-table";
import { median } from "../statistics.ts";
import { format } from "./format.ts";

/** The contenders of the part http, and what the README calls them. */
const ROWS = {
  "portable middleware": ["The middleware", "portable"],
  "C middleware": ["The middleware", "C"],
  "portable guard": ["A route's guard", "portable"],
  "C guard": ["A route's guard", "C"],
};
const PEERS = { "plain": "Compared with no guard", "postgres store": "Compared with a published middleware on PostgreSQL" };

export function toHeadlines(rateOver: (contender: string, peer: string) => number[]): string {
  return markdownTable([
    ["New payments over HTTP", "Edition", ...Object.values(PEERS)],
    ...Object.entries(ROWS).map(([name, labels]) => [...labels, ...Object.keys(PEERS).map((peer) => format(median(rateOver(name, peer)), 2))]),
  ]);
}
