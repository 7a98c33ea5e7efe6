// Kysely, with its PostgresDialect.
import {
  CompiledQuery, type DatabaseConnection, Kysely, PostgresDialect, type PostgresDialectConfig, PostgresDriver,
  SingleConnectionProvider, Transaction,
} from "kysely";
import { type Database, hold, inTurn, type Row, type RowsOf, sqlControl, together } from "../database/connection.ts";
import type { Gate } from "../database/gate.ts";
import { currentWork } from "../database/work.ts";
import { wrap } from "./wrap.ts";

/**
 * Hands the guarded work a `trx` like that of `db.transaction()`. Kysely hides its pool, so say
 * whether that has the option `pipeline`.
 * @example
 * guard((trx) => createOrder(trx), { database: fromKysely(db), scope });
 */
export function fromKysely<Schema>(db: Kysely<Schema>, { pipeline = false } = {}): Database<Transaction<Schema>> {
  // Kysely has no public way to put its transaction object on a connection of ours.
  const executor = (db as Partial<typeof db>)?.getExecutor?.();
  if (typeof executor?.withConnectionProvider !== "function") {
    throw new TypeError("expected a Kysely of a version that has getExecutor(); with any other, use the middleware");
  }
  return {
    async connect() {
      const held = await hold<DatabaseConnection>((body) => executor.provideConnection(body));
      const connection = held.value;
      wrap(connection, "executeQuery", watched);
      const rowsOf: RowsOf = async ({ text, values }) => (await connection.executeQuery<Row>(CompiledQuery.raw(text, values))).rows;
      return {
        borrowed: db.isTransaction,
        ...sqlControl((statements) => (pipeline ? together : inTurn)(statements, rowsOf)),
        expose: (gate) => new NestingTransaction<Schema>({
          config: { dialect },
          dialect,
          driver,
          executor: executor.withConnectionProvider(new SingleConnectionProvider(gatedConnection(connection, gate))),
        }),
        release: () => void held.finish().catch(() => {}),
      };
    },
  };
}

/** In a bundle, node-postgres cannot be found underneath. */
async function watched(execute: (args: unknown[]) => unknown, args: unknown[]): Promise<unknown> {
  currentWork()?.inDoubt((args[0] as CompiledQuery).sql);
  return await execute(args);
}

function gatedConnection(connection: DatabaseConnection, gate: Gate): DatabaseConnection {
  return {
    executeQuery: (...args) => gate.pass(args[0].sql, () => connection.executeQuery(...args)),
    async *streamQuery<R>(...args: Parameters<DatabaseConnection["streamQuery"]>) {
      yield* await gate.pass(args[0].sql, () => Promise.resolve(connection.streamQuery<R>(...args)));
    },
  };
}

/** Kysely's own Transaction refuses to open another. */
class NestingTransaction<Schema> extends Transaction<Schema> {
  override transaction(): never {
    return Kysely.prototype.transaction.call(this) as never;
  }
}

class SavepointDriver extends PostgresDriver {
  override async beginTransaction(connection: DatabaseConnection): Promise<void> {
    await connection.executeQuery(CompiledQuery.raw("SAVEPOINT idempotency"));
  }

  override async commitTransaction(connection: DatabaseConnection): Promise<void> {
    await connection.executeQuery(CompiledQuery.raw("RELEASE idempotency"));
  }

  override async rollbackTransaction(connection: DatabaseConnection): Promise<void> {
    await connection.executeQuery(CompiledQuery.raw("ROLLBACK TO idempotency"));
    await this.commitTransaction(connection);
  }
}

// Neither is ever asked for a connection, so they need no pool.
const driver = new SavepointDriver({} as PostgresDialectConfig);
const dialect = new PostgresDialect({} as PostgresDialectConfig);
