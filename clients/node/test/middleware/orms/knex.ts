import { fromKnex } from "idempotency-pg/knex";
import makeKnex, { type Knex } from "knex";
import { address, orm, PATIENCE_MS, POOL_SIZE } from "../orm.ts";

const knex = makeKnex({ client: "pg", connection: address, pool: { min: 0, max: POOL_SIZE }, acquireConnectionTimeout: PATIENCE_MS });

export default orm<Knex>({
  source: { database: fromKnex(knex) },
  root: knex,
  write: (db, mark) => db("work").insert({ mark }),
  sql: async (db, text) => (await db.raw<{ rows?: object[] }>(text)).rows,
  transaction: (db, body, isolationLevel) => db.transaction(body, { isolationLevel }),
  savepoint: (db, body) => db.transaction(body),
  routes: {
    batch: { rows: ["", "-second"], run: (mark) => knex.batchInsert("work", [{ mark }, { mark: `${mark}-second` }], 1).then(() => null) },
    stream: { rows: [""], run: (mark) => knex.raw("SELECT suite.write(?)", [mark]).stream().toArray() },
  },
});
