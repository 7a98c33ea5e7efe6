// How fast the worker deletes expired keys, and what callers feel of it.
import type pg from "pg";
import { after, connectCallers, type Load, sendFresh } from "../client/load.ts";
import { expectCount, expectPayments, KEY_TABLE, reload, selectNumber, withDatabase } from "../database.ts";
import { EXPIRED_KEYS, pileUp } from "../guards.ts";
import { format, latencyCells, withSpread } from "../output/format.ts";
import type { Report } from "../output/report.ts";
import { secondsOf, takeTurns, type Turns, waitUntil } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { over, quantile } from "../statistics.ts";

export const title = "Purge";

type Size = Sizes["purge"];

/** Takes effect with the next reload. The short interval makes the worker come at once. */
async function configureWorker(db: pg.Client, on: boolean): Promise<void> {
  await db.query(`ALTER SYSTEM SET idempotency.purge = ${on}`);
  await db.query(`ALTER SYSTEM SET idempotency.purge_interval = ${on ? "'10ms'" : "DEFAULT"}`);
}

/** Gives the seconds that the worker needed. */
async function workOff(db: pg.Client, backlog: number): Promise<number> {
  const purged = (): Promise<number> => selectNumber(db, "SELECT purged FROM idem_stats()");
  const goal = (await purged()) + backlog;

  await configureWorker(db, true);
  const seconds = await secondsOf(async () => {
    await reload(db);
    await waitUntil("the worker is done", async () => (await purged()) >= goal);
  });
  await configureWorker(db, false);
  await reload(db);
  return seconds;
}

function measureRates(db: pg.Client, size: Size): Promise<Turns<"worker" | "sql" | "commits", number>> {
  const deleteBySql = (): Promise<unknown> =>
    db.query("CALL delete_in_batches(current_setting('idempotency.purge_batch_size')::integer)");

  return takeTurns("rounds", size.rounds, ["worker", "sql", "commits"], async (name) => {
    if (name === "commits") {
      return size.commits / (await secondsOf(() => db.query("CALL commit_keys($1)", [size.commits])));
    }
    const backlog = await pileUp(db, size.keys);
    const seconds = await (name === "worker" ? workOff(db, backlog) : secondsOf(deleteBySql));
    await expectCount(db, KEY_TABLE, 0);
    return backlog / seconds;
  });
}

async function measureCallers(db: pg.Client, size: Size): Promise<Turns<"calm" | "purging", Load>> {
  const { callers, close } = await connectCallers("idem");
  const pay = (isOver: () => boolean): Promise<Load> => sendFresh(callers, isOver);
  let backlog = 0;
  let piledFor = -1;

  async function payWhilePurging(): Promise<Load> {
    let isDone = false;
    const [load] = await Promise.all([pay(() => isDone), workOff(db, backlog).finally(() => (isDone = true))]);
    await expectCount(db, EXPIRED_KEYS, 0);
    return load;
  }

  await pay(after(size.calmSeconds));
  const turns = await takeTurns("rounds with callers", size.rounds, ["calm", "purging"], async (name, round) => {
    if (piledFor < round) backlog = await pileUp(db, size.backlog);
    piledFor = round;
    await db.query("CHECKPOINT");
    return expectPayments<Load>(
      db,
      "the callers",
      (load) => load.latencies.length,
      () => (name === "calm" ? pay(after(size.calmSeconds)) : payWhilePurging()),
    );
  });
  await close();
  return turns;
}

export function run({ purge: size }: Sizes): Promise<Report> {
  return withDatabase(["fill.sql", "purge.sql"], async (db) => {
    // The first use starts the launcher, and makes the settings known.
    await db.query("SELECT idem_once('first use')");
    await configureWorker(db, false);
    await reload(db);
    const rates = await measureRates(db, size);
    const loads = await measureCallers(db, size);

    const p99 = (turns: Load[]): number[] => turns.map((load) => quantile(load.latencies, 0.99));
    const latencies = (turns: Load[]): string[] => latencyCells(turns.flatMap((load) => load.latencies));
    return {
      tables: [
        [
          ["Contender", "Keys a second"],
          ["the worker deletes", withSpread(rates.worker)],
          ["batched SQL deletes", withSpread(rates.sql)],
          ["one connection commits", withSpread(rates.commits)],
        ],
        [
          ["Callers, while the worker", "p50, ms", "p99, ms", "p99 over resting"],
          ["rests", ...latencies(loads.calm), ""],
          [
            `deletes ${format(size.backlog)} keys`,
            ...latencies(loads.purging),
            withSpread(over(p99(loads.purging), p99(loads.calm)), 2),
          ],
        ],
      ],
      figures: [
        {
          name: "Keys a second, the worker over batched SQL",
          series: over(rates.worker, rates.sql),
          target: ["at least", 0.97],
        },
        {
          name: "Keys a second, the worker over one connection's commits",
          series: over(rates.worker, rates.commits),
          target: ["at least", 10],
        },
      ],
    };
  });
}
