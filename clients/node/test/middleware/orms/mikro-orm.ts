// MikroORM brings a copy of node-postgres of its own, which is not the one that the middleware's pool is from.
import { type EntityManager, EntitySchema, type IsolationLevel, MikroORM } from "@mikro-orm/postgresql";
import { address, newPool, orm, PATIENCE_MS, POOL_SIZE } from "../orm.ts";

const Work = new EntitySchema<{ id: number; mark: string }>({
  name: "Work",
  properties: { id: { type: "number", primary: true }, mark: { type: "string" } },
});
const { em } = await MikroORM.init({
  ...address, dbName: address.database, entities: [Work], allowGlobalContext: true, ensureDatabase: false,
  pool: { min: 0, max: POOL_SIZE }, driverOptions: { acquireConnectionTimeout: PATIENCE_MS },
});

export default orm<EntityManager>({
  source: { pool: newPool() },
  root: em,
  write: (db, mark) => db.insert(Work, { mark }),
  sql: (db, text) => db.execute(text),
  transaction: (_db, body, level) => em.fork().transactional(body, { isolationLevel: level as IsolationLevel }),
  savepoint: (db, body) => db.transactional(body),
  routes: {
    flush: {
      rows: ["", "-second"],
      run(mark) {
        const unit = em.fork();
        for (const each of [mark, `${mark}-second`]) unit.create(Work, { mark: each });
        return unit.flush();
      },
    },
  },
});
