// Many connections replaying one key, against the same connections replaying many.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { DATABASE, expectCount, expectPayments, REQUEST, selectNumber, sqlPath, withDatabase } from "../database.ts";
import { format, withSpread } from "../output/format.ts";
import type { Report } from "../output/report.ts";
import { takeTurns } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "A retry storm";

const CONNECTIONS = 64;

/** Replays a second. pgbench fails if a retry gets no response. */
async function storm(keys: number, retriesPerConnection: number): Promise<number> {
  const { stdout } = await promisify(execFile)("pgbench", [
    "--no-vacuum",
    "--protocol=prepared",
    `--client=${CONNECTIONS}`,
    `--transactions=${retriesPerConnection}`,
    `--define=keys=${keys}`,
    `--define=request=${JSON.stringify(REQUEST)}`,
    `--file=${sqlPath("storm.pgbench")}`,
    DATABASE,
  ]);
  const rate = /^tps = ([\d.]+)/m.exec(stdout);
  assert(rate, `pgbench gave no rate:\n${stdout}`);
  return Number(rate[1]);
}

export function run({ storm: size }: Sizes): Promise<Report> {
  return withDatabase([], async (db) => {
    await db.query("SELECT count(pay_idem(md5(n::text)::uuid::text, $2)) FROM generate_series(1, $1) n", [
      size.keys,
      REQUEST,
    ]);
    await expectCount(db, "payments", size.keys);

    const rates = await takeTurns("rounds", size.rounds, ["one", "spread"], (name) =>
      expectPayments(
        db,
        "the storm",
        () => 0,
        () => storm(name === "one" ? 1 : size.keys, size.retriesPerConnection),
      ),
    );
    const inProgress = await selectNumber(db, "SELECT in_progress FROM idem_stats()");
    assert(inProgress === 0, `${inProgress} retries got in_progress`);

    return {
      tables: [
        [
          [`${CONNECTIONS} connections on`, "Replays a second"],
          ["one key", withSpread(rates.one)],
          [`${format(size.keys)} keys`, withSpread(rates.spread)],
        ],
      ],
      figures: [
        {
          name: "Replays a second, one key over many",
          series: over(rates.one, rates.spread),
          target: ["at least", 1],
        },
      ],
    };
  });
}
