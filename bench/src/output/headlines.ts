// The README's speed table. Every ratio in it is our speed over the other's, so more is better.
import { markdownTable } from "markdown-table";
import { median } from "../statistics.ts";
import { format } from "./format.ts";

const GUARD_TIME = "The guard's own work on a new request, in the server";
const PAYMENTS = "New payments from Node.js";
const HTTP = "New payments over HTTP, with the database 1 ms away";

const ROWS = {
  overTuned: [GUARD_TIME, "the fastest PL/pgSQL guard that we could write"],
  overClassic: [GUARD_TIME, "the usual recipe: insert the key, then update it"],
  overRedis: [PAYMENTS, "a guard in Redis, with `SET NX`"],
  overBare: [PAYMENTS, "no guard"],
  portableOverBare: [`${PAYMENTS}, portable edition`, "no guard"],
  replayOverRedis: ["Replays from Node.js", "a guard in Redis, with `SET NX`"],
  httpOverPostgresStore: [HTTP, "a middleware that keeps its keys in PostgreSQL"],
  httpOverRedisStore: [HTTP, "a middleware that keeps its keys in Redis"],
  httpOverPlain: [HTTP, "no guard"],
} satisfies Record<string, [measured: string, comparedWith: string]>;

export type Headlines = Partial<Record<keyof typeof ROWS, number[]>>;

/** A row that this run did not measure keeps the figure that it has in the old table. */
export function updateHeadlines(oldTable: string, headlines: Headlines): string {
  const oldRows = oldTable.split("\n").map((line) => line.split("|").map((cell) => cell.trim()));

  const rows = Object.entries(ROWS).flatMap(([name, [measured, comparedWith]]) => {
    const series = headlines[name as keyof Headlines];
    const figure = series
      ? format(median(series), 2)
      : oldRows.find((cells) => cells[1] === measured && cells[2] === comparedWith)?.[3];
    return figure ? [[measured, comparedWith, figure]] : [];
  });
  return markdownTable([["What is measured", "Compared with", "Times as fast"], ...rows]);
}
