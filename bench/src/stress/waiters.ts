// Callers that wait on one lease: the CPU that they use, and how soon they answer after the finish.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { besideOldSnapshot, connect, selectNumber, selectRow } from "../database.ts";
import { format, withSpread } from "../output/format.ts";
import type { Report } from "../output/report.ts";
import { takeTurns, waitUntil } from "../rounds.ts";
import { scaled, SCALES, type Sizes } from "../sizes.ts";
import { median } from "../statistics.ts";
import { leaseNewKey } from "./lease.ts";

interface Waiter {
  db: pg.Client;
  pid: number;
}

interface Wait {
  percentOfCore: number;
  /** In milliseconds from the sending of the finish, one for each waiter. */
  delays: number[];
}

async function connectWaiter(): Promise<Waiter> {
  const db = await connect();
  // The first call of a connection loads the library, which is no part of a wait.
  await db.query("SELECT idem_lookup('first use')");
  return { db, pid: await selectNumber(db, "SELECT pg_backend_pid()") };
}

/** Linux counts in nanoseconds here, and only in hundredths of a second in /proc/PID/stat. */
function cpuMilliseconds(waiters: Waiter[]): number {
  return waiters.reduce((sum, { pid }) => sum + parseInt(readFileSync(`/proc/${pid}/schedstat`, "utf8")) / 1e6, 0);
}

async function awaitReplay({ db }: Waiter, key: string): Promise<number> {
  const answer = await selectRow(db, "SELECT outcome, response FROM idem_begin($1, wait => '10min')", [key]);
  assert.deepEqual(answer, { outcome: "replay", response: key }, "a waiter did not get the stored response");
  return performance.now();
}

async function waitOnLease(db: pg.Client, waiters: Waiter[], renewals: number, seconds: number): Promise<Wait> {
  const { key, token } = await leaseNewKey(db);
  await db.query("SET synchronous_commit = off");
  await db.query("CALL renew_lease($1, $2, $3)", [key, token, renewals]);
  await db.query("RESET synchronous_commit");

  const answeredAt = Promise.all(waiters.map((waiter) => awaitReplay(waiter, key)));
  const active = "SELECT count(*) FROM pg_stat_activity WHERE pid = ANY ($1) AND state = 'active'";
  const pids = waiters.map(({ pid }) => pid);
  await waitUntil("all callers wait", async () => (await selectNumber(db, active, [pids])) === waiters.length);

  // The random pause lets the first look at the key pass, and keeps the finish out of step with any polling.
  await sleep((0.2 + 0.1 * Math.random()) * seconds * 1000);
  const [startedAt, usedBefore] = [performance.now(), cpuMilliseconds(waiters)];
  await sleep(seconds * 1000);
  const percentOfCore = (100 * (cpuMilliseconds(waiters) - usedBefore)) / (performance.now() - startedAt);

  const finishedAt = performance.now();
  await db.query("SELECT idem_finish($1, to_jsonb($1::text), token => $2)", [key, token]);
  return { percentOfCore, delays: (await answeredAt).map((time) => time - finishedAt) };
}

export async function measureWaiters(db: pg.Client, size: Sizes["stress"]["waiters"]): Promise<Report> {
  const most = scaled(size.callers, "large");
  const cases = [
    ...SCALES.map((scale) => ({ callers: scaled(size.callers, scale), renewals: 0 })),
    ...SCALES.map((scale) => ({ callers: most, renewals: scaled(size.renewals, scale) })),
  ];
  const waiters = await Promise.all(Array.from({ length: most }, connectWaiter));
  const turns = await takeTurns("rounds of waiting", size.rounds, Object.keys(cases), (index) => {
    const { callers, renewals } = cases[Number(index)]!;
    return besideOldSnapshot(() => waitOnLease(db, waiters.slice(0, callers), renewals, size.seconds));
  });
  await Promise.all(waiters.map((waiter) => waiter.db.end()));

  const results = cases.map(({ callers, renewals }, index) => ({
    name: `${callers} callers, ${format(renewals)} renewals`,
    cpu: turns[index]!.map((wait) => wait.percentOfCore),
    middle: turns[index]!.map((wait) => median(wait.delays)),
    last: turns[index]!.map((wait) => Math.max(...wait.delays)),
  }));
  const [calm, renewed] = [results[1]!, results[3]!];

  return {
    tables: [
      [
        ["Waiting on one lease", "CPU, % of a core", "Half have answered, ms", "All have answered, ms"],
        ...results.map(({ name, cpu, middle, last }) => [name, ...[cpu, middle, last].map((s) => withSpread(s, 1))]),
      ],
    ],
    figures: [
      { name: `% of a core, ${calm.name}`, series: calm.cpu, target: ["at most", 2], isInTable: true },
      { name: `% of a core, ${renewed.name}`, series: renewed.cpu, target: ["at most", 20], isInTable: true },
      { name: `Last answer in ms, ${calm.name}`, series: calm.last, target: ["at most", 50], isInTable: true },
      { name: `Last answer in ms, ${renewed.name}`, series: renewed.last, target: ["at most", 50], isInTable: true },
    ],
  };
}
