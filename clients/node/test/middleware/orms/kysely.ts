import { type Generated, Kysely, PostgresDialect, sql } from "kysely";
import { newPool, orm } from "../orm.ts";

type Db = Kysely<{ work: { id: Generated<number>; mark: string } }>;

const pool = newPool();
const root: Db = new Kysely({ dialect: new PostgresDialect({ pool }) });

export default orm<Db>({
  source: { pool },
  root,
  write: (db, mark) => db.insertInto("work").values({ mark }).execute(),
  sql: async (db, text) => (await sql.raw(text).execute(db)).rows,
  transaction: (db, body, level) => (level ? db.transaction().setIsolationLevel(level) : db.transaction()).execute(body),
  session: (body) => root.connection().execute(body),
});
