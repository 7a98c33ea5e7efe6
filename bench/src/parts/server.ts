// What each guard costs inside the server, with no network and no disk wait.
import { type Edition, expectCount, withDatabase } from "../database.ts";
import { type Cost, measureCosts, newKeys, tableOf, timePass } from "../guards.ts";
import { withSpread } from "../output/format.ts";
import type { Figure, Report } from "../output/report.ts";
import { takeTurns } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { minus, over } from "../statistics.ts";

export const title = "Inside the server";

const REPLAYING = ["idem", "tuned", "classic"] as const;
const GUARDS = ["floor", ...REPLAYING] as const;
const COSTS = { fresh: "Time added to a new request", replay: "Time of a replay", wal: "WAL added" };

const EDITIONS = { c: "C", portable: "portable" } as const;
const PATHS = ["bare", "route", "spend", "reader"] as const;

/** The microseconds of a request on each path of lease.sql. */
function measurePaths(edition: Edition, size: Sizes["server"]): Promise<Record<(typeof PATHS)[number], number[]>> {
  const rounds = Math.ceil(size.rounds / 2);
  return withDatabase(
    ["timing.sql", "lease.sql"],
    async (db) => {
      await db.query("SET synchronous_commit = off");
      const times = await takeTurns(`rounds with a lease, ${EDITIONS[edition]}`, rounds, PATHS, async (path) => {
        return (await timePass(db, path, "fresh", newKeys(size.requests))).microseconds;
      });
      await expectCount(db, "idempotency.keys WHERE status = 'completed'", 2 * rounds * size.requests);
      return times;
    },
    edition,
  );
}

async function measureLeases(size: Sizes["server"]): Promise<Report> {
  const table = [["Edition", "Route's guard, µs added", "Lease and spend, µs added", "A spend with no write, µs"]];
  const figures: Figure[] = [];

  for (const edition of ["c", "portable"] as const) {
    const { bare, route, spend, reader } = await measurePaths(edition, size);
    table.push([EDITIONS[edition], ...[route, spend, reader].map((times) => withSpread(minus(times, bare), 1))]);
    figures.push({
      name: `Time of a request, lease and spend over route's guard, ${EDITIONS[edition]}`,
      series: over(spend, route),
      target: edition === "portable" ? ["at most", 1.7] : undefined,
    });
  }
  return { tables: [table], figures };
}

export async function run({ server: size }: Sizes): Promise<Report> {
  const costs = await withDatabase(["timing.sql"], async (db) => {
    const measured = await measureCosts(db, "rounds", size, GUARDS, REPLAYING);
    for (const guard of GUARDS) await expectCount(db, tableOf(guard), size.rounds * size.requests);
    return measured;
  });

  const leases = await measureLeases(size);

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
      ...leases.tables,
    ],
    figures: [
      ratio("fresh", "floor", 1.62),
      ratio("fresh", "tuned", 0.71),
      ratio("fresh", "classic", 0.53),
      ratio("replay", "tuned", 0.63),
      ratio("replay", "classic", 0.45),
      ratio("wal", "classic", 0.65),
      ...leases.figures,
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
