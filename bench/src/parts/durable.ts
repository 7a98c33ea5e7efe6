// What it costs to make sure that a replayed key is durable. With synchronous_commit off the
// extension skips that check, which gives the baseline.
import assert from "node:assert/strict";
import type pg from "pg";
import { selectNumber, withConnection, withDatabase } from "../database.ts";
import { newKeys, timePass } from "../guards.ts";
import { format, withSpread } from "../output/format.ts";
import type { Report } from "../output/report.ts";
import { secondsOf, takeTurns, type Turns } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { withStandby } from "../standby.ts";
import { over } from "../statistics.ts";

export const title = "Durable replays";

/** Microseconds for one replay, by the value of synchronous_commit. */
type Times = Turns<"on" | "off", number>;

async function timeReplays(db: pg.Client, activity: string, rounds: number, keys: string[]): Promise<Times> {
  const replayed = (): Promise<number> => selectNumber(db, "SELECT replayed FROM idem_stats()");
  const due = (await replayed()) + 2 * rounds * keys.length;

  const times = await takeTurns(activity, rounds, ["on", "off"], async (setting) => {
    await db.query(`SET synchronous_commit = ${setting}`);
    return (await timePass(db, "idem", "replay", keys)).microseconds;
  });
  await db.query("RESET synchronous_commit");
  assert.equal(await replayed(), due, "not every retry was a replay");
  return times;
}

/** Another connection commits new keys meanwhile, each as soon as the standby has the last. */
function underWriteLoad(measure: () => Promise<Times>): Promise<{ times: Times; commitsPerSecond: number }> {
  return withConnection(async (writer) => {
    let isDone = false;
    let commits = 0;

    async function write(): Promise<void> {
      do {
        const isNew = await selectNumber(writer, "SELECT idem_once(gen_random_uuid()::text)");
        assert(isNew, "a new key was taken for a repeat");
        commits++;
      } while (!isDone);
    }
    const [seconds, times] = await Promise.all([secondsOf(write), measure().finally(() => (isDone = true))]);
    return { times, commitsPerSecond: commits / seconds };
  });
}

export function run({ durable: size }: Sizes): Promise<Report> {
  return withDatabase(["timing.sql"], async (db) => {
    const keys = newKeys(size.keys);
    await timePass(db, "idem", "fresh", keys);

    const alone = await timeReplays(db, "rounds without a standby", size.rounds, keys);
    const { times: loaded, commitsPerSecond } = await withStandby(db, () =>
      underWriteLoad(() => timeReplays(db, "rounds with a standby", size.rounds, keys)),
    );

    const cases = [
      { name: "none", bound: 1.02, ...alone },
      { name: `one, taking ${format(commitsPerSecond)} commits a second`, bound: 1.1, ...loaded },
    ];
    return {
      tables: [
        [
          ["Synchronous standby", "Checked replay, µs", "Unchecked replay, µs", "Checked over unchecked"],
          ...cases.map(({ name, on, off }) => [
            name,
            withSpread(on, 1),
            withSpread(off, 1),
            withSpread(over(on, off), 3),
          ]),
        ],
      ],
      figures: cases.map(({ name, bound, on, off }) => ({
        name: `Checked over unchecked, standby: ${name}`,
        series: over(on, off),
        target: ["at most", bound],
        decimals: 3,
        isInTable: true,
      })),
    };
  });
}
