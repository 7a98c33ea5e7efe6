import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { fromPostgres } from "idempotency-pg/postgres";
import type postgres from "postgres";
import { orm, POOL_SIZE } from "../orm.ts";

type Db = postgres.Sql;

const { default: open } = (await import(process.env.POSTGRES_JS ?? "postgres")) as { default: typeof postgres };
const sql = open({ max: POOL_SIZE, prepare: !process.env.POOLED, backoff: () => 0, onnotice() {} });
const write = (db: Db, mark: string) => db`INSERT INTO work ${db({ mark })}`;

export default orm<Db>({
  source: { database: fromPostgres(sql) },
  root: sql,
  write,
  sql: (db, text) => db.unsafe(text),
  async transaction(db, body, level) {
    if (db === sql) return sql.begin(level ? `ISOLATION LEVEL ${level}` : "", (tx) => body(tx as unknown as Db));
    // A reserved connection has no begin.
    await db`BEGIN`;
    await body(db).catch(async (error) => {
      await db`ROLLBACK`;
      throw error;
    });
    return db`COMMIT`;
  },
  savepoint: (db, body) => (db as unknown as postgres.TransactionSql).savepoint((tx) => body(tx as unknown as Db)),
  async session(body) {
    const reserved = await sql.reserve();
    await body(reserved as unknown as Db).finally(() => reserved.release());
  },
  copy: async (db, mark) => pipeline(Readable.from([`${mark}\n`]), await db`COPY work (mark) FROM STDIN`.writable()),
  without: process.env.POSTGRES_JS === "postgres3" ? { "a string that commits, and then fails": "version 3 refuses a BEGIN on its pool" } : {},
  routes: {
    "pipelined-transaction": { rows: ["", "-second"], run: (mark) => sql.begin((tx) => [tx`SELECT suite.write(${mark})`, tx`SELECT suite.write(${`${mark}-second`})`]) },
    "fragment": { rows: [""], run: (mark) => sql`INSERT INTO work (mark) ${sql`VALUES (${mark})`} RETURNING mark`.values() },
    "count": { rows: [""], run: (mark) => write(sql, mark).then(({ command, count }) => [command, count]) },
    "cursor": { rows: [""], run: (mark) => sql`SELECT suite.write(${mark})`.cursor(() => {}) },
    "execute": { rows: [""], run: (mark) => write(sql, mark).execute() },
  },
});
