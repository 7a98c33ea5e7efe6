// The same payment from a Node.js client, with durable commits.
import type pg from "pg";
import type { Load } from "../client/load.ts";
import type { Order } from "../client/process.ts";
import { type Remote, startRemote } from "../client/remote.ts";
import { expectPayments, withDatabase } from "../database.ts";
import { latencyCells, withSpread } from "../output/format.ts";
import type { Figure, Report, Target } from "../output/report.ts";
import { takeTurns, type Turns } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "End to end";

const PEERS = ["tuned", "classic", "redis", "dbos"] as const;
const GUARDS = ["idem", "portable", ...PEERS] as const;
const CONTENDERS = ["bare", ...GUARDS] as const;

type Contender = (typeof CONTENDERS)[number];
type Pass = Order["pass"];
type Loads = Record<Pass, Partial<Turns<Contender, Load>>>;

/** The replays have rounds of their own, so that every fresh turn finds the disk equally busy. */
async function measure(db: pg.Client, portableDb: pg.Client, { rounds, seconds }: Sizes["client"]): Promise<Loads> {
  const remotes = new Map<Contender, Remote>();
  for (const name of CONTENDERS) remotes.set(name, await startRemote(name));

  async function measurePass(pass: Pass, names: readonly Contender[]): Promise<Loads[Pass]> {
    const turn = (name: Contender): Promise<Load> =>
      expectPayments<Load>(
        name === "portable" ? portableDb : db,
        `a ${pass} pass of ${name}`,
        (load) => (pass === "fresh" ? load.latencies.length : 0),
        () => remotes.get(name)!.send({ pass, seconds }),
      );
    await takeTurns("warming up", Math.ceil(rounds / 12), names, turn);
    return takeTurns(`${pass} rounds`, rounds, names, turn);
  }

  const loads = { fresh: await measurePass("fresh", CONTENDERS), replay: await measurePass("replay", GUARDS) };
  for (const remote of remotes.values()) await remote.stop();
  return loads;
}

export async function run({ client: size }: Sizes): Promise<Report> {
  const measured = await withDatabase([], (db) =>
    withDatabase([], (portableDb) => measure(db, portableDb, size), "portable"),
  );

  const loads = (name: Contender, pass: Pass): Load[] => measured[pass][name] ?? [];
  const rates = (name: Contender, pass: Pass): number[] =>
    loads(name, pass).map((load) => load.latencies.length / load.seconds);

  const table = (heading: string, pass: Pass, names: readonly Contender[], base: Contender): string[][] => [
    [heading, "A second", `Over ${base}`, "p50, ms", "p99, ms"],
    ...names.map((name) => [
      name,
      withSpread(rates(name, pass)),
      name === base ? "" : withSpread(over(rates(name, pass), rates(base, pass)), 2),
      ...latencyCells(loads(name, pass).flatMap((load) => load.latencies)),
    ]),
  ];
  const figure = (name: Contender, peer: Contender, target?: Target): Figure => ({
    name: `New requests a second, ${name} over ${peer}`,
    series: over(rates(name, "fresh"), rates(peer, "fresh")),
    target,
  });

  return {
    tables: [table("New requests", "fresh", CONTENDERS, "bare"), table("Replays", "replay", GUARDS, "idem")],
    figures: [
      ...PEERS.map((peer) => figure("idem", peer, ["above", 1])),
      figure("portable", "idem"),
      figure("portable", "dbos", ["at least", 9]),
    ],
    chart: {
      title: "Requests a second from a Node.js client (more is better)",
      decimals: 0,
      groups: [
        { title: "New requests", bars: CONTENDERS.map((name) => ({ name, series: rates(name, "fresh") })) },
        { title: "Replays", bars: GUARDS.map((name) => ({ name, series: rates(name, "replay") })) },
      ],
    },
  };
}
