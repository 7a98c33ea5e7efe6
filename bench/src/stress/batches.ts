// idem_purge in batches until it finds nothing, while an old snapshot keeps the deleted keys in the index.
import assert from "node:assert/strict";
import type pg from "pg";
import { besideOldSnapshot, expectCount, KEY_TABLE, selectNumber } from "../database.ts";
import { pileUp } from "../guards.ts";
import { format, withSpread } from "../output/format.ts";
import type { Report } from "../output/report.ts";
import { secondsOf, takeTurns } from "../rounds.ts";
import { scaled, SCALES, type Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

async function millisecondsToPurge(db: pg.Client, keys: number, batch: number): Promise<number> {
  await pileUp(db, keys);
  let total = 0;

  async function purgeAll(): Promise<void> {
    let purged;
    do {
      purged = await selectNumber(db, "SELECT idem_purge($1)", [batch]);
      total += purged;
    } while (purged > 0);
  }
  const seconds = await besideOldSnapshot(() => secondsOf(purgeAll));

  assert(total === keys, `idem_purge counted ${total} keys instead of ${keys}`);
  await expectCount(db, KEY_TABLE, 0);
  return seconds * 1000;
}

export async function measureBatches(db: pg.Client, size: Sizes["stress"]["purge"]): Promise<Report> {
  const times = await takeTurns("rounds of purging", size.rounds, SCALES, (scale) =>
    millisecondsToPurge(db, scaled(size.keys, scale), size.batch),
  );

  return {
    tables: [
      [
        ["Expired keys", `Calls of idem_purge(${size.batch}) until none is left, ms`],
        ...SCALES.map((scale) => [format(scaled(size.keys, scale)), withSpread(times[scale])]),
      ],
    ],
    figures: [
      {
        name: "Time to purge, the larger number of keys over the smaller",
        series: over(times.large, times.small),
        target: ["at most", 12],
        decimals: 1,
      },
    ],
  };
}
