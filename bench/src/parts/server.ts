// What each guard costs inside the server, with no network and no disk wait.
import { expectCount, withDatabase } from "../database.ts";
import { type Cost, measureCosts, tableOf } from "../guards.ts";
import { withSpread } from "../output/format.ts";
import type { Figure, Report } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "Inside the server";

const REPLAYING = ["idem", "tuned", "classic"] as const;
const GUARDS = ["floor", ...REPLAYING] as const;
const COSTS = { fresh: "Time added to a new request", replay: "Time of a replay", wal: "WAL added" };

export async function run({ server: size }: Sizes): Promise<Report> {
  const costs = await withDatabase(["timing.sql"], async (db) => {
    const measured = await measureCosts(db, "rounds", size, GUARDS, REPLAYING);
    for (const guard of GUARDS) await expectCount(db, tableOf(guard), size.rounds * size.requests);
    return measured;
  });

  const ratio = (cost: keyof Cost, peer: keyof typeof costs, bound: number): Figure => ({
    name: `${COSTS[cost]}, idem over ${peer}`,
    series: over(costs.idem[cost], costs[peer][cost]),
    target: ["at most", bound],
  });
  return {
    tables: [
      [
        ["Guard", "New request, µs added", "Replay, µs", "WAL, bytes added"],
        ...GUARDS.map((guard) => {
          const { fresh, replay, wal } = costs[guard];
          return [guard, withSpread(fresh, 1), withSpread(replay, 1), withSpread(wal)];
        }),
      ],
    ],
    figures: [
      ratio("fresh", "floor", 1.4),
      ratio("fresh", "tuned", 0.6),
      ratio("fresh", "classic", 0.45),
      ratio("replay", "tuned", 0.5),
      ratio("replay", "classic", 0.35),
      ratio("wal", "classic", 0.65),
    ],
    chart: {
      title: "Microseconds inside the server (less is better)",
      decimals: 1,
      groups: [
        { title: "Added to a new request", bars: GUARDS.map((name) => ({ name, series: costs[name].fresh })) },
        { title: "A replay", bars: REPLAYING.map((name) => ({ name, series: costs[name].replay })) },
      ],
    },
  };
}
