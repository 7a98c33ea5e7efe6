// Knex, on node-postgres. We borrow the connection from its pool.
import type { Knex } from "knex";
import type pg from "pg";
import type { Database } from "../database/connection.ts";
import { pgConnection, sparePool, toDatabase } from "./pg.ts";
import { watchPool } from "./pg-watch.ts";

interface Lender {
  driver?: Partial<typeof pg>;
  config: { connectionPool?: pg.Pool };
  connectionSettings: pg.PoolConfig;
  acquireConnection(): Promise<pg.ClientBase & { __knex__disposed?: unknown; __knexTxId?: string }>;
  releaseConnection(client: pg.ClientBase): unknown;
}

/**
 * Hands the guarded work a `trx` like that of `knex.transaction`.
 * @example
 * guard((trx) => createOrder(trx), { database: fromKnex(knex), scope });
 */
export function fromKnex(knex: Knex): Database<Knex.Transaction> {
  const lender = knex.client as Lender;
  if (typeof lender?.acquireConnection !== "function" || !lender.driver?.Pool || !lender.driver.Client) {
    throw new TypeError('expected the result of knex() with the client "pg"');
  }
  watchPool(lender.driver.Pool.prototype);
  const { connectionPool } = lender.config;
  return {
    spare: connectionPool && "totalCount" in connectionPool
      ? toDatabase(connectionPool).spare
      : sparePool(lender.driver.Pool, () => lender.connectionSettings),
    async connect() {
      const client = await lender.acquireConnection();
      const connection = pgConnection(client, (broken) => {
        // Knex's pool replaces a connection that has ended, and that mark tells it at once.
        if (broken) {
          client.__knex__disposed = "the guard found it unusable";
          (client as pg.Client).end().catch(() => {});
        }
        if (!knex.isTransaction) delete client.__knexTxId;
        lender.releaseConnection(client);
      }, knex.isTransaction);
      return {
        ...connection,
        expose: (gate) => knex.transaction({ connection: connection.expose(gate) }),
      };
    },
  };
}
