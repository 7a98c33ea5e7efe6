// idem_checkpoint in an exception block, many times in one transaction, against a plain UPDATE.
import assert from "node:assert/strict";
import type pg from "pg";
import { selectNumber } from "../database.ts";
import { format, withSpread } from "../output/format.ts";
import type { Report } from "../output/report.ts";
import { secondsOf, takeTurns } from "../rounds.ts";
import { scaled, SCALES, type Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";
import { leaseNewKey } from "./lease.ts";

async function millisecondsToSave(db: pg.Client, contender: "idem" | "update", steps: number): Promise<number> {
  const { key, token } = await leaseNewKey(db);
  await db.query("INSERT INTO jobs VALUES ($1, $2)", [key, token]);

  const seconds = await secondsOf(async () => {
    const saved = await selectNumber(db, `SELECT save_${contender}($1, $2, $3)`, [key, token, steps]);
    assert(saved === steps, `${contender} saved step ${saved} instead of ${steps}`);
  });
  return seconds * 1000;
}

export async function measureCheckpoints(db: pg.Client, size: Sizes["stress"]["checkpoints"]): Promise<Report> {
  const table = [["Saves in one transaction", "idem_checkpoint, ms", "UPDATE, ms", "Over UPDATE"]];
  const figures: Report["figures"] = [];

  for (const steps of SCALES.map((scale) => scaled(size.calls, scale))) {
    const { idem, update } = await takeTurns("rounds of checkpoints", size.rounds, ["idem", "update"], (contender) =>
      millisecondsToSave(db, contender, steps),
    );
    const series = over(idem, update);
    table.push([format(steps), withSpread(idem, 1), withSpread(update, 1), withSpread(series, 2)]);
    figures.push({ name: `${format(steps)} checkpoints over UPDATE`, series, target: ["at most", 2], isInTable: true });
  }
  return { tables: [table], figures };
}
