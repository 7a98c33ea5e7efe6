import { DataSource, type EntityManager, EntitySchema } from "typeorm";
import { address, newPool, orm, POOL_SIZE } from "../orm.ts";

const Work = new EntitySchema<{ id: number; mark: string }>({
  name: "work",
  columns: { id: { type: "integer", primary: true, generated: true }, mark: { type: "text" } },
});
const source = await new DataSource({ type: "postgres", ...address, username: address.user, entities: [Work], poolSize: POOL_SIZE }).initialize();

async function session(body: (db: EntityManager) => Promise<unknown>): Promise<void> {
  const runner = source.createQueryRunner();
  await body(runner.manager).finally(() => runner.release());
}

source.subscribers.push({
  async afterTransactionCommit({ queryRunner: { data: { hook } } }) {
    await (hook as (() => Promise<unknown>) | undefined)?.();
  },
});

export default orm<EntityManager>({
  source: { pool: newPool() },
  root: source.manager,
  write: (db, mark) => db.insert(Work, { mark }),
  sql: (db, text) => db.query(text),
  transaction: (db, body, level) => (level ? db.transaction(level.toUpperCase() as "SERIALIZABLE", body) : db.transaction(body)),
  savepoint: (db, body) => db.transaction(body),
  session,
  routes: {
    "save": { rows: [""], run: (mark) => source.manager.save(Work, { mark }).then(() => null) },
    "after-commit": {
      rows: ["", "-hook-saw-1"],
      run: (mark) => source.transaction(async (db) => {
        db.queryRunner!.data.hook = async () => source.manager.insert(Work, { mark: `${mark}-hook-saw-${await source.manager.countBy(Work, { mark })}` });
        await db.insert(Work, { mark });
      }),
    },
  },
});
