// The portable edition inside the server: its cost, large requests, and its table under a steady load.
import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { expectCount, KEY_TABLE, reload, REQUEST, selectNumber, withDatabase } from "../database.ts";
import { measureCosts, newKeys, timePass } from "../guards.ts";
import { format, withSpread } from "../output/format.ts";
import { joinReports, type Report } from "../output/report.ts";
import { takeTurns } from "../rounds.ts";
import { scaled, SCALES, type Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "The portable edition";

type Size = Sizes["portable"];

const REQUEST_FORMS = [
  { guard: "idem", form: "as JSON, in request" },
  { guard: "body", form: "as bytes, in request_body" },
] as const;

const SHAPES: Record<string, (count: number) => object> = {
  "order lines": (count) => Array.from({ length: count }, (_, n) => ({ sku: `sku-${n}`, price: n + 0.99 })),
  "members of one object": (count) => Object.fromEntries(Array.from({ length: count }, (_, n) => [`field${n}`, n])),
  "levels of nesting": (count) => Array.from({ length: count }).reduce<object>((inner, _, n) => ({ n, inner }), {}),
};

const STEADY_PERIODS = 4;
const BATCHES_PER_SECOND = 20;

function withPortable(action: (db: pg.Client) => Promise<Report>): Promise<Report> {
  return withDatabase(["portable.sql", "timing.sql"], action, "portable");
}

async function measureForms(db: pg.Client, size: Size["costs"]): Promise<Report> {
  const table = [["The request is given", "New request, µs added", "Over classic", "Replay, µs", "Over classic"]];
  const figures: Report["figures"] = [];

  for (const { guard, form } of REQUEST_FORMS) {
    await db.query(`TRUNCATE ${KEY_TABLE}, classic_keys`);
    const guards = [guard, "classic"] as const;
    const { [guard]: ours, classic } = await measureCosts(db, `rounds ${form}`, size, guards, guards);
    await expectCount(db, KEY_TABLE, size.rounds * size.requests);

    const series = over(ours.fresh, classic.fresh);
    const replay = over(ours.replay, classic.replay);
    table.push([form, withSpread(ours.fresh), withSpread(series, 2), withSpread(ours.replay), withSpread(replay, 2)]);
    figures.push({ name: `Time added over classic, ${form}`, series, isInTable: true });
  }
  return { tables: [table], figures };
}

async function measureLargeRequests(db: pg.Client, size: Size["large"]): Promise<Report> {
  const counts = SCALES.map((scale) => `${format(scaled(size.values, scale))}, µs`);
  const table = [["The request grows by", ...counts, "Larger over smaller"]];
  const figures: Report["figures"] = [];

  await db.query("SET synchronous_commit = off");
  for (const [shape, build] of Object.entries(SHAPES)) {
    const { small, large } = await takeTurns(`rounds with ${shape}`, size.rounds, SCALES, async (scale) => {
      const request = { ...REQUEST, details: build(scaled(size.values, scale)) };
      return (await timePass(db, "idem", "fresh", newKeys(size.requests), request)).microseconds;
    });
    const series = over(large, small);
    table.push([shape, withSpread(small), withSpread(large), withSpread(series, 1)]);
    figures.push({ name: `Ten times the ${shape}`, series, target: ["at most", 12], decimals: 1, isInTable: true });
  }
  return { tables: [table], figures };
}

/** The keys live for a second instead of a day, so autovacuum must come sooner too. */
async function measureSteadyLoad(db: pg.Client, { seconds, keysPerSecond }: Size["steady"]): Promise<Report> {
  await db.query("ALTER SYSTEM SET autovacuum_naptime = '1s'");
  await reload(db);
  await db.query("SET synchronous_commit = off");
  await db.query("SET idempotency.ttl = '1s'");

  const batchesPerPeriod = Math.round((seconds * BATCHES_PER_SECOND) / STEADY_PERIODS);
  const batchSize = keysPerSecond / BATCHES_PER_SECOND;
  const startedAt = performance.now();
  const samples = [];
  let batches = 0;

  while (samples.length < STEADY_PERIODS) {
    await timePass(db, "idem", "fresh", newKeys(batchSize));
    await sleep(Math.max(0, startedAt + (++batches * 1000) / BATCHES_PER_SECOND - performance.now()));
    if (batches % batchesPerPeriod > 0) continue;
    samples.push({
      seconds: (performance.now() - startedAt) / 1000,
      stored: batches * batchSize,
      rows: await selectNumber(db, `SELECT count(*) FROM ${KEY_TABLE}`),
      kilobytes: await selectNumber(db, "SELECT pg_total_relation_size($1) / 1024", [KEY_TABLE]),
    });
  }
  const [half, end] = [samples[STEADY_PERIODS / 2 - 1]!, samples.at(-1)!];

  return {
    tables: [
      [
        ["Seconds of steady load", "Keys stored so far", "Rows in the table", "Size with indexes, kB"],
        ...samples.map((sample) => Object.values(sample).map((value) => format(value))),
      ],
    ],
    figures: [
      {
        name: "Size at the end over size at half time",
        series: [end.kilobytes / half.kilobytes],
        target: ["at most", 1.2],
        isInTable: true,
      },
    ],
  };
}

export async function run({ portable: size }: Sizes): Promise<Report> {
  return joinReports([
    await withPortable((db) => measureForms(db, size.costs)),
    await withPortable((db) => measureLargeRequests(db, size.large)),
    await withPortable((db) => measureSteadyLoad(db, size.steady)),
  ]);
}
