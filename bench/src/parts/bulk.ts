// idem_once over a table of rows, against INSERT ... ON CONFLICT DO NOTHING and against idem_try.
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

const CONTENDERS = ["idem", "try", "insert"] as const;
const PASSES = ["new", "repeated", "changed"] as const;

type Contender = (typeof CONTENDERS)[number];
type Pass = (typeof PASSES)[number];

async function loadInPasses(db: pg.Client, name: Contender, rows: number): Promise<Record<Pass, number>> {
  const table = tableOf(name === "insert" ? "floor" : "idem");
  const time = (counter: string, expected: number): Promise<number> =>
    secondsOf(async () => {
      const count = await selectNumber(db, `SELECT ${counter}()`);
      assert(count === expected, `${counter} counted ${count} keys instead of ${expected}`);
    });

  await db.query("CHECKPOINT");
  const loads = { new: await time(`load_${name}`, rows), repeated: await time(`load_${name}`, 0) };
  // Only idem_try can load changed lines. It is compared with the others' time for unchanged ones.
  const changed = name === "try" ? await time("count_changed", Math.floor(rows / 10)) : loads.repeated;
  const seconds = { ...loads, changed };
  await expectCount(db, table, rows);
  await db.query(`TRUNCATE ${table}`);
  return seconds;
}

export async function run({ bulk: { rounds, rows } }: Sizes): Promise<Report> {
  const turns = await withDatabase(["bulk.sql"], async (db) => {
    await db.query("CALL stage($1, $2)", [rows, REQUEST]);
    await settle(db, ["staging", "changed_staging"]);
    return takeTurns("rounds", rounds, CONTENDERS, (name) => loadInPasses(db, name, rows));
  });
  const seconds = (name: Contender, pass: Pass): number[] => turns[name].map((turn) => turn[pass]);
  const cell = (name: Contender, pass: Pass): string =>
    pass === "changed" && name !== "try" ? "" : withSpread(seconds(name, pass), 2);
  const figure = (name: Contender, base: Contender, pass: Pass, limit: number): Report["figures"][number] => ({
    name: `Time for ${pass} keys, ${name} over ${base}`,
    series: over(seconds(name, pass), seconds(base, pass)),
    target: ["at most", limit],
  });

  return {
    tables: [
      [
        [`${format(rows)} rows`, ...PASSES.map((pass) => `Seconds, ${pass} keys`)],
        ...CONTENDERS.map((name) => [name, ...PASSES.map((pass) => cell(name, pass))]),
      ],
    ],
    figures: [
      figure("idem", "insert", "new", 1),
      figure("idem", "insert", "repeated", 1),
      ...PASSES.map((pass) => figure("try", "idem", pass, 1.1)),
    ],
  };
}
