// Whether the ratios hold as the tables grow and beside an old snapshot, and the space that a key takes.
import type pg from "pg";
import { besideOldSnapshot, expectCount, selectNumber, settle, withDatabase } from "../database.ts";
import { type Cost, fill, measureCosts, tableOf } from "../guards.ts";
import { format, withSpread } from "../output/format.ts";
import type { Figure, Report } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "Scale";

const PEERS = ["floor", "tuned"] as const;
const GUARDS = ["idem", ...PEERS] as const;

type Peer = (typeof PEERS)[number];
type Costs = Record<(typeof GUARDS)[number], Cost>;
type Size = Sizes["scale"];

interface Step {
  keys: number;
  bytesPerKey: number;
  costs: Costs;
}

function ratio(costs: Costs, peer: Peer): number[] {
  return over(costs.idem.fresh, costs[peer].fresh);
}

/** The checkpoint gives every measurement the same share of full-page writes. */
async function measure(db: pg.Client, activity: string, size: Size): Promise<Costs> {
  await settle(db, GUARDS.map(tableOf));
  return measureCosts(db, activity, size, GUARDS);
}

async function growTo(db: pg.Client, keys: number, size: Size): Promise<Step> {
  await fill(GUARDS, keys - (await selectNumber(db, `SELECT count(*) FROM ${tableOf("idem")}`)), "24h");
  const bytes = await selectNumber(db, "SELECT pg_total_relation_size($1)", [tableOf("idem")]);
  const costs = await measure(db, `rounds at ${format(keys)} keys`, size);
  for (const guard of GUARDS) await expectCount(db, tableOf(guard), keys + size.rounds * size.requests);
  return { keys, bytesPerKey: bytes / keys, costs };
}

function measureBesideSnapshot(db: pg.Client, size: Size): Promise<Costs> {
  return besideOldSnapshot(async () => {
    await measureCosts(db, "ageing a snapshot", size, GUARDS);
    return measure(db, "rounds beside the snapshot", size);
  });
}

export function run({ scale: size }: Sizes): Promise<Report> {
  return withDatabase(["timing.sql", "fill.sql"], async (db) => {
    const steps: Step[] = [];
    for (const keys of size.storedKeys) steps.push(await growTo(db, keys, size));
    const [smaller, largest] = steps.slice(-2) as [Step, Step];
    const besideSnapshot = await measureBesideSnapshot(db, size);

    const row = (label: string, costs: Costs): string[] => [
      label,
      withSpread(costs.idem.fresh, 1),
      ...PEERS.map((peer) => withSpread(ratio(costs, peer), 2)),
    ];
    const growth = (peer: Peer): Figure => ({
      name: `The ratio over ${peer}, ${format(largest.keys)} keys over ${format(smaller.keys)}`,
      series: over(ratio(largest.costs, peer), ratio(smaller.costs, peer)),
      target: ["at most", 1.1],
    });

    return {
      tables: [
        [
          ["Stored keys", "New request, µs added", ...PEERS.map((peer) => `Over ${peer}`)],
          ...steps.map((step) => row(format(step.keys), step.costs)),
          row(`${format(largest.keys)}, old snapshot`, besideSnapshot),
        ],
      ],
      figures: [
        ...PEERS.map(growth),
        {
          name: "The ratio over floor, with an old snapshot over without",
          series: over(ratio(besideSnapshot, "floor"), ratio(largest.costs, "floor")),
          target: ["at most", 1],
        },
        {
          name: "Bytes on disk for each key, with indexes",
          series: [largest.bytesPerKey],
          target: ["at most", 300],
          decimals: 0,
        },
      ],
    };
  });
}
