// Drizzle, on node-postgres, postgres.js or PGlite. We borrow the connection from the driver underneath.
import type pg from "pg";
import type postgres from "postgres";
import { type Database, hold } from "../database/connection.ts";
import { toDatabase, unusable } from "./pg.ts";
import { fromPGlite } from "./pglite.ts";
import { fromPostgres } from "./postgres.ts";

interface Transacting<Tx> {
  transaction(body: (tx: Tx) => Promise<unknown>): Promise<unknown>;
}

/**
 * Hands the guarded work a `tx` like that of `db.transaction`.
 * @example
 * guard((tx) => createOrder(tx), { database: fromDrizzle(db), scope });
 */
export function fromDrizzle<Tx>(db: Transacting<Tx> & { $client: unknown }): Database<Tx> {
  const { $client: client, session } = db as typeof db & { session?: Transacting<Tx> };
  const onPool = (client as Partial<pg.Pool> | undefined)?.totalCount !== undefined;
  const driver = onPool ? toDatabase<unknown>(client as pg.Pool) : otherDriver(client);
  // Drizzle has no public way to put its transaction object on a connection of ours.
  if (!session || (session as { client?: unknown }).client !== client) {
    throw new TypeError("this version of Drizzle keeps its client where fromDrizzle cannot replace it: use the middleware");
  }

  /** Has a copy of the session make its transaction object, and never lets it commit. */
  async function transactionOn(gated: unknown): Promise<Tx> {
    const lend = (body: (client: unknown) => unknown): unknown => body(gated);
    const client = onPool ? gated : { begin: lend, transaction: lend };
    const copy = Object.assign(Object.create(Object.getPrototypeOf(session) as object) as object, session, { client });
    return (await hold<Tx>((body) => copy.transaction(body))).value;
  }

  return {
    spare: driver.spare,
    async connect() {
      const connection = await driver.connect();
      return { ...connection, expose: async (gate) => transactionOn(await connection.expose(gate)) };
    },
  };
}

function otherDriver(client: unknown): Database<unknown> {
  if (typeof client === "function" && "reserve" in client) return fromPostgres(client as postgres.Sql);
  if (typeof client === "object" && client && "waitReady" in client) return fromPGlite(client as never);
  throw unusable(client, "the result of drizzle() on a pg.Pool, postgres.js or PGlite");
}
