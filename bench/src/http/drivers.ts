// The same payment on each driver, in a plain transaction, and under a route's guard.
import type { RequestHandler } from "express";
import { guard, type Handler, idempotency } from "idempotency-pg/express";
import { fromPostgres } from "idempotency-pg/postgres";
import pg from "pg";
import postgres from "postgres";
import { CONNECTIONS } from "../client/load.ts";
import type { Payment } from "../database.ts";

export interface Order {
  account: number;
  amount: number;
}

export interface Driver {
  payInTransaction(order: Order): Promise<Payment>;
  guardedRoute(): RequestHandler;
  /** For a route that calls payInTransaction. */
  middleware(): RequestHandler;
}

export const INSERT = `INSERT INTO payments (account, amount) VALUES ($1, $2)
                RETURNING id::integer AS payment_id, 'completed' AS status`;

export const scope = (): string => "shop";

function handlerOf<Db>(pay: (db: Db, order: Order) => Promise<Payment>): Handler<Db> {
  return async (db, { json, res }) => res.status(201).json(await pay(db, json as Order));
}

export async function payOnPg(db: pg.ClientBase, { account, amount }: Order): Promise<Payment> {
  return (await db.query<Payment>({ name: "pay", text: INSERT, values: [account, amount] })).rows[0]!;
}

function nodePostgres(): Driver {
  const pool = new pg.Pool({ max: CONNECTIONS, idleTimeoutMillis: 0 });
  return {
    async payInTransaction(order) {
      const db = await pool.connect();
      await db.query("BEGIN");
      const payment = await payOnPg(db, order);
      await db.query("COMMIT");
      db.release();
      return payment;
    },
    guardedRoute: () => guard(handlerOf(payOnPg), { pool, scope }),
    middleware: () => idempotency({ pool, scope }),
  };
}

function postgresJs(): Driver {
  const sql = postgres({ max: CONNECTIONS });
  const pay = async (db: postgres.TransactionSql, { account, amount }: Order): Promise<Payment> =>
    (await db.unsafe<Payment[]>(INSERT, [account, amount], { prepare: true }))[0]!;

  return {
    payInTransaction: (order) => sql.begin((db) => pay(db, order)),
    guardedRoute: () => guard(handlerOf(pay), { database: fromPostgres(sql), scope }),
    middleware: () => idempotency({ database: fromPostgres(sql), scope }),
  };
}

export const DRIVERS: Record<string, () => Driver> = { "node-postgres": nodePostgres, "postgres.js": postgresJs };
