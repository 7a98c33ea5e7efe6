// The CPU time of a service's database connections, which Linux counts in nanoseconds.
import { readFile } from "node:fs/promises";
import type pg from "pg";

async function readMicroseconds(db: pg.Client, application: string): Promise<Map<number, number>> {
  const { rows } = await db.query<{ pid: number }>("SELECT pid FROM pg_stat_activity WHERE application_name = $1", [application]);
  const times = new Map<number, number>();
  for (const { pid } of rows) times.set(pid, parseInt(await readFile(`/proc/${pid}/schedstat`, "utf8")) / 1000);
  return times;
}

/** Adds the microseconds that the connections with this application_name spent meanwhile. */
export async function withDatabaseCpu<Result>(db: pg.Client, application: string, action: () => Promise<Result>): Promise<Result & { cpu: number }> {
  const before = await readMicroseconds(db, application);
  const result = await action();
  const after = await readMicroseconds(db, application);
  return { ...result, cpu: [...after].reduce((sum, [pid, time]) => sum + time - (before.get(pid) ?? 0), 0) };
}
