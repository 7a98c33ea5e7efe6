// A database for one part, on the throwaway cluster that tools/bench.sh names in the environment.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import pg from "pg";

export type Edition = "c" | "portable";

/** A database holds one edition. */
export const DATABASES: Record<Edition, string> = { c: "bench", portable: "bench_portable" };
export const DATABASE = DATABASES.c;
export const KEY_TABLE = "idempotency.key_store";

export const REQUEST = {
  account: 42,
  amount: 10000,
  currency: "KRW",
  description: "order 2026-000123",
  customer: { id: "cus_123456", email: "a@example.com" },
};

export interface Payment {
  payment_id: number;
}

/** Without it every client would fall back on a server of the user's own. */
export function socketDirectory(): string {
  const directory = process.env.PGHOST;
  assert(directory?.startsWith("/"), "there is no throwaway cluster: start with ./run bench");
  return directory as string;
}

export function sqlPath(name: string): string {
  return fileURLToPath(new URL(`../sql/${name}`, import.meta.url));
}

export async function connect(database = DATABASE): Promise<pg.Client> {
  const client = new pg.Client({ host: socketDirectory(), database });
  await client.connect();
  return client;
}

export async function withConnection<Result>(
  action: (db: pg.Client) => Promise<Result>,
  database = DATABASE,
): Promise<Result> {
  const db = await connect(database);
  try {
    return await action(db);
  } finally {
    await db.end();
  }
}

function readInstallation(edition: Edition): Promise<string> {
  // tools/bench.sh has put the output of ./run portable there.
  if (edition === "portable") return readFile(join(socketDirectory(), "portable.sql"), "utf8");
  return Promise.resolve("CREATE EXTENSION idempotency");
}

/** Creates the edition's database with the peers and the scripts, and drops it afterwards. */
export function withDatabase<Result>(
  scripts: string[],
  action: (db: pg.Client) => Promise<Result>,
  edition: Edition = "c",
): Promise<Result> {
  const database = DATABASES[edition];
  return withConnection(async (admin) => {
    // A part that failed has left its database behind.
    await admin.query(`DROP DATABASE IF EXISTS ${database} WITH (FORCE)`);
    await admin.query(`CREATE DATABASE ${database}`);
    const result = await withConnection(async (db) => {
      await db.query(await readInstallation(edition));
      for (const script of ["peers.sql", ...scripts]) await db.query(await readFile(sqlPath(script), "utf8"));
      return action(db);
    }, database);
    await admin.query(`DROP DATABASE ${database} WITH (FORCE)`);
    return result;
  }, "postgres");
}

export function withBothDatabases<Result>(
  scripts: string[],
  action: (dbs: Record<Edition, pg.Client>) => Promise<Result>,
): Promise<Result> {
  return withDatabase(scripts, (c) => withDatabase([], (portable) => action({ c, portable }), "portable"));
}

export async function reload(db: pg.Client): Promise<void> {
  await db.query("SELECT pg_reload_conf()");
}

export async function resetSettings(db: pg.Client): Promise<void> {
  await db.query("ALTER SYSTEM RESET ALL");
  await reload(db);
}

export async function selectRow<Row extends pg.QueryResultRow>(
  db: pg.Client,
  sql: string,
  values: unknown[] = [],
): Promise<Row> {
  const [row] = (await db.query<Row>(sql, values)).rows;
  assert(row, `no row from: ${sql}`);
  return row;
}

export async function selectNumber(db: pg.Client, sql: string, values: unknown[] = []): Promise<number> {
  return Number(Object.values(await selectRow(db, sql, values))[0]);
}

/** Leaves the server no background work on these tables, and all of them in the same state. */
export async function settle(db: pg.Client, tables: string[]): Promise<void> {
  await db.query(`VACUUM (ANALYZE) ${tables.join(", ")}`);
  await db.query("CHECKPOINT");
}

export async function expectCount(db: pg.Client, rows: string, expected: number): Promise<void> {
  const found = await selectNumber(db, `SELECT count(*) FROM ${rows}`);
  assert(found === expected, `${rows} has ${found} rows instead of ${expected}`);
}

/** Runs the action, and fails unless it made exactly as many payments as were due. */
export async function expectPayments<Result>(
  db: pg.Client,
  who: string,
  due: (result: Result) => number,
  action: () => Promise<Result>,
): Promise<Result> {
  const lastId = await selectNumber(db, "SELECT coalesce(max(id), 0) FROM payments");
  const result = await action();
  const made = await selectNumber(db, "SELECT count(*) FROM payments WHERE id > $1", [lastId]);
  assert(made === due(result), `${who} made ${made} payments instead of ${due(result)}`);
  return result;
}

/** Runs the action while another connection holds a snapshot, so that no dead row can be removed. */
export function besideOldSnapshot<Result>(action: () => Promise<Result>): Promise<Result> {
  return withConnection(async (reader) => {
    await reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ");
    const paymentsSeen = await selectNumber(reader, "SELECT count(*) FROM payments");
    const result = await action();
    await expectCount(reader, "payments", paymentsSeen);
    return result;
  });
}
