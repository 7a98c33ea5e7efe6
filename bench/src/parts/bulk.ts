// idem_once over a table of rows, against INSERT ... ON CONFLICT DO NOTHING.
import assert from "node:assert/strict";
import type pg from "pg";
import { expectCount, REQUEST, selectNumber, settle, withDatabase } from "../database.ts";
import { tableOf } from "../guards.ts";
import { format, withSpread } from "../output/format.ts";
import type { Report } from "../output/report.ts";
import { secondsOf, takeTurns } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "Bulk";

const CONTENDERS = ["idem", "insert"] as const;
const PASSES = ["new", "repeated"] as const;

type Contender = (typeof CONTENDERS)[number];
type Pass = (typeof PASSES)[number];

async function loadTwice(db: pg.Client, name: Contender, rows: number): Promise<Record<Pass, number>> {
  const table = tableOf(name === "idem" ? name : "floor");
  const load = (expected: number): Promise<number> =>
    secondsOf(async () => {
      const taken = await selectNumber(db, `SELECT load_${name}()`);
      assert(taken === expected, `${name} took ${taken} keys for new instead of ${expected}`);
    });

  await db.query("CHECKPOINT");
  const seconds = { new: await load(rows), repeated: await load(0) };
  await expectCount(db, table, rows);
  await db.query(`TRUNCATE ${table}`);
  return seconds;
}

export async function run({ bulk: { rounds, rows } }: Sizes): Promise<Report> {
  const turns = await withDatabase(["bulk.sql"], async (db) => {
    await db.query("CALL stage($1, $2)", [rows, REQUEST]);
    await settle(db, ["staging"]);
    return takeTurns("rounds", rounds, CONTENDERS, (name) => loadTwice(db, name, rows));
  });
  const seconds = (name: Contender, pass: Pass): number[] => turns[name].map((turn) => turn[pass]);

  return {
    tables: [
      [
        [`${format(rows)} rows`, ...PASSES.map((pass) => `Seconds, ${pass} keys`)],
        ...CONTENDERS.map((name) => [name, ...PASSES.map((pass) => withSpread(seconds(name, pass), 2))]),
      ],
    ],
    figures: PASSES.map((pass) => ({
      name: `Time for ${pass} keys, idem over insert`,
      series: over(seconds("idem", pass), seconds("insert", pass)),
      target: ["at most", 1],
    })),
  };
}
