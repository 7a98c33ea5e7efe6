import { DataTypes, QueryTypes, Sequelize, type Transaction } from "sequelize";
import { address, newPool, orm, PATIENCE_MS, POOL_SIZE } from "../orm.ts";

const sequelize = new Sequelize({ ...address, username: address.user, dialect: "postgres", logging: false, pool: { max: POOL_SIZE, acquire: PATIENCE_MS } });
const Work = sequelize.define("work", { mark: DataTypes.TEXT }, { tableName: "work", timestamps: false });

export default orm<Transaction | undefined>({
  source: { pool: newPool() },
  root: undefined,
  write: (transaction, mark) => Work.create({ mark }, { transaction }),
  sql: (transaction, text) => sequelize.query(text, { transaction, type: QueryTypes.RAW }).then(([rows]) => rows),
  transaction: (_db, body, level) => sequelize.transaction({ isolationLevel: level?.toUpperCase() as Transaction.ISOLATION_LEVELS }, body),
  savepoint: (transaction, body) => sequelize.transaction({ transaction }, body),
  routes: {
    "after-commit": {
      rows: ["", "-hook-saw-1"],
      run: (mark) => sequelize.transaction(async (transaction) => {
        transaction.afterCommit(async () => void (await Work.create({ mark: `${mark}-hook-saw-${await Work.count({ where: { mark } })}` })));
        await Work.create({ mark }, { transaction });
      }),
    },
    "find-or-create": { rows: [""], run: (mark) => Work.findOrCreate({ where: { mark } }).then(([, created]) => created) },
  },
});
