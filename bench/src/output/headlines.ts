// The README's speed table. Every ratio in it is our speed over the other's, so more is better.
import { markdownTable } from "markdown-table";
import { median } from "../statistics.ts";
import { format } from "./format.ts";

const GUARD_TIME = "The guard's own work on a new request, in the server";
const PAYMENTS = "New payments from Node.js";
const HTTP = "New payments over HTTP, with the database 1 ms away";
const POSTGRES_STORE = "a middleware that keeps its keys in PostgreSQL";
const REDIS_STORE = "a middleware that keeps its keys in Redis";

const ROWS = {
  portableHttpOverPostgresStore: [HTTP, "portable", POSTGRES_STORE],
  portableHttpOverRedisStore: [HTTP, "portable", REDIS_STORE],
  portableHttpOverPlain: [HTTP, "portable", "no guard"],
  httpOverPostgresStore: [HTTP, "C", POSTGRES_STORE],
  httpOverRedisStore: [HTTP, "C", REDIS_STORE],
  httpOverPlain: [HTTP, "C", "no guard"],
  portableOverBare: [PAYMENTS, "portable", "no guard"],
  overBare: [PAYMENTS, "C", "no guard"],
  overRedis: [PAYMENTS, "C", "a guard in Redis, with `SET NX`"],
  replayOverRedis: ["Replays from Node.js", "C", "a guard in Redis, with `SET NX`"],
  overTuned: [GUARD_TIME, "C", "the fastest PL/pgSQL guard that we could write"],
  overClassic: [GUARD_TIME, "C", "the usual recipe: insert the key, then update it"],
} satisfies Record<string, [measured: string, edition: string, comparedWith: string]>;

export type Headlines = Partial<Record<keyof typeof ROWS, number[]>>;

/** A row that this run did not measure keeps the figure that it has in the old table. */
export function updateHeadlines(oldTable: string, headlines: Headlines): string {
  const oldRows = oldTable.split("\n").map((line) => line.split("|").map((cell) => cell.trim()));

  const rows = Object.entries(ROWS).flatMap(([name, labels]) => {
    const series = headlines[name as keyof Headlines];
    const figure = series
      ? format(median(series), 2)
      : oldRows.find((cells) => labels.every((label, i) => cells[i + 1] === label))?.[4];
    return figure ? [[...labels, figure]] : [];
  });
  return markdownTable([["What is measured", "Edition", "Compared with", "Times as fast"], ...rows]);
}
