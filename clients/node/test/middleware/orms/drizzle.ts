import { sql } from "drizzle-orm";
import { drizzle, type NodePgDatabase } from "drizzle-orm/node-postgres";
import { integer, pgTable, text } from "drizzle-orm/pg-core";
import { drizzle as drizzleOnPostgres } from "drizzle-orm/postgres-js";
import { fromDrizzle } from "idempotency-pg/drizzle";
import postgres from "postgres";
import { newPool, orm, POOL_SIZE } from "../orm.ts";

const work = pgTable("work", { id: integer().primaryKey().generatedAlwaysAsIdentity(), mark: text().notNull() });
const root = process.env.POSTGRES_JS ? drizzleOnPostgres(postgres({ max: POOL_SIZE, onnotice() {} })) as never : drizzle(newPool());

export default orm<NodePgDatabase>({
  source: { database: fromDrizzle(root) },
  root,
  write: (db, mark) => db.insert(work).values({ mark }),
  sql: (db, statement) => db.execute(sql.raw(statement)).then((result) => result.rows ?? result),
  transaction: (db, body, isolationLevel) => db.transaction(body, isolationLevel && { isolationLevel }),
  savepoint: (db, body) => db.transaction(body),
});
