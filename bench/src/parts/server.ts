// What each guard costs inside the server, with no network and no disk wait.
import { expectCount, withDatabase } from "../database.ts";
import { type Cost, type Guard, measureCosts, tableOf } from "../guards.ts";
import { type Report, type Target, withSpread } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "Inside the server";

const REPLAYING = ["idem", "tuned", "classic"] as const;
const GUARDS = ["floor", ...REPLAYING] as const;
const FIGURES = { fresh: "fresh request", replay: "replay", wal: "WAL for each key" };

export async function run({ server: size }: Sizes): Promise<Report> {
  const costs = await withDatabase(["timing.sql"], async (db) => {
    const measured = await measureCosts(db, "rounds", size, GUARDS, REPLAYING);
    for (const guard of GUARDS) await expectCount(db, tableOf(guard), size.rounds * size.requests);
    return measured;
  });

  const target = (figure: keyof Cost, peer: Guard, bound: number): Target => ({
    figure: `${FIGURES[figure]}, idem over ${peer}`,
    series: over(costs.idem[figure], costs[peer][figure]),
    relation: "at most",
    bound,
  });
  return {
    tables: [
      [
        ["Guard", "Fresh request, µs added", "Replay, µs", "WAL, bytes added"],
        ...GUARDS.map((guard) => {
          const { fresh, replay, wal } = costs[guard];
          return [guard, withSpread(fresh, 1), withSpread(replay, 1), withSpread(wal)];
        }),
      ],
    ],
    targets: [
      target("fresh", "floor", 1.35),
      target("fresh", "tuned", 0.55),
      target("fresh", "classic", 0.4),
      target("replay", "tuned", 0.55),
      target("replay", "classic", 0.45),
      { ...target("wal", "classic", 0.65), decimals: 3 },
    ],
    chart: {
      title: "Microseconds inside the server (less is better)",
      decimals: 1,
      groups: [
        { title: "Added to a fresh request", bars: GUARDS.map((name) => ({ name, series: costs[name].fresh })) },
        { title: "A replay", bars: REPLAYING.map((name) => ({ name, series: costs[name].replay })) },
      ],
    },
  };
}
