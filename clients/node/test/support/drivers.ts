// The same few operations through each driver's own API.
import { PrismaPg } from "@prisma/adapter-pg";
import { sql as drizzleSql } from "drizzle-orm";
import { drizzle as drizzleOnPg } from "drizzle-orm/node-postgres";
import { integer, pgTable, text } from "drizzle-orm/pg-core";
import { drizzle as drizzleOnPostgres } from "drizzle-orm/postgres-js";
import type { Database } from "idempotency-pg";
import { fromDrizzle } from "idempotency-pg/drizzle";
import { fromKnex } from "idempotency-pg/knex";
import { fromKysely } from "idempotency-pg/kysely";
import { fromPostgres } from "idempotency-pg/postgres";
import { fromPrisma } from "idempotency-pg/prisma";
import makeKnex from "knex";
import { type Generated, Kysely, sql as kyselySql, PostgresDialect } from "kysely";
import pg from "pg";
import postgres from "postgres";
import postgres3 from "postgres3";
import { PrismaClient } from "../prisma/generated/client.ts";

export interface Address {
  host?: string;
  port?: number;
  user?: string;
  database?: string;
  max?: number;
  /** Behind a pooler, postgres.js must not name its statements. */
  pooled?: boolean;
}

export interface Driver<Db = unknown> {
  source: pg.Pool | Database<Db>;
  /** The application's own client, which is in no transaction. */
  root: unknown;
  /** Inserts a row into work, and returns its id. */
  write(db: Db, mark: string): PromiseLike<number>;
  run(db: Db, statement: string): PromiseLike<unknown>;
  nest(db: Db, body: (db: Db) => Promise<unknown>): PromiseLike<unknown>;
  /** The application's own transaction, on `root`. */
  transaction(body: (db: Db) => Promise<unknown>): PromiseLike<unknown>;
  /** Runs a query on the pool, past the guard. */
  outside(): PromiseLike<unknown>;
  close(): Promise<unknown>;
}

const driver = <Db>(given: Driver<Db>): Driver => given;

export function sourceOf({ source }: Driver): { pool: pg.Pool } | { database: Database<unknown> } {
  return source instanceof pg.Pool ? { pool: source } : { database: source };
}

export function pgPool(address: Address, pipeline = false): pg.Pool {
  return new pg.Pool({ ...address, pipeline }).on("error", () => {});
}

function onPg(pool: pg.Pool): Driver {
  return driver<pg.ClientBase>({
    source: pool,
    root: pool,
    write: async (db, mark) =>
      (await db.query<{ id: number }>("INSERT INTO work (mark) VALUES ($1) RETURNING id", [mark])).rows[0]!.id,
    run: (db, statement) => db.query(statement),
    async nest(db, body) {
      await db.query("SAVEPOINT nested");
      await body(db).catch(async (error) => {
        await db.query("ROLLBACK TO nested");
        throw error;
      });
    },
    async transaction(body) {
      const client = await pool.connect();
      await client.query("BEGIN");
      await body(client).then(() => client.query("COMMIT"), async (error) => {
        await client.query("ROLLBACK");
        throw error;
      }).finally(() => client.release());
    },
    outside: () => pool.query("SELECT 1"),
    close: () => pool.end(),
  });
}

function postgresJs({ pooled, ...address }: Address, open = postgres): postgres.Sql {
  return open({ ...address, prepare: !pooled, backoff: () => 0, onnotice: () => {}, transform: open.camel });
}

function onPostgres(sql: postgres.Sql): Driver {
  return driver<postgres.TransactionSql>({
    source: fromPostgres(sql),
    root: sql,
    write: async (db, mark) => (await db<[{ id: number }]>`INSERT INTO work ${db({ mark })} RETURNING id`)[0].id,
    run: (db, statement) => db.unsafe(statement),
    nest: (db, body) => db.savepoint(body),
    transaction: (body) => sql.begin(body),
    outside: () => sql`SELECT 1`,
    close: () => sql.end({ timeout: 0 }),
  });
}

const work = pgTable("work", { id: integer().primaryKey().generatedAlwaysAsIdentity(), mark: text().notNull() });

function onDrizzle(orm: ReturnType<typeof drizzleOnPg<Record<string, never>, pg.Pool>>): Driver {
  const source = fromDrizzle(orm);
  return driver<typeof source extends Database<infer Tx> ? Tx : never>({
    source,
    root: orm,
    write: async (db, mark) => (await db.insert(work).values({ mark }).returning())[0]!.id,
    run: (db, statement) => db.execute(drizzleSql.raw(statement)),
    nest: (db, body) => db.transaction(body),
    transaction: (body) => orm.transaction(body),
    outside: () => orm.execute("SELECT 1"),
    close: () => orm.$client.end(),
  });
}

function onKysely(address: Address, pipeline: boolean): Driver {
  const pool = pgPool(address, pipeline).on("connect", (client) => client.on("error", () => {}));
  const orm = new Kysely<{ work: { id: Generated<number>; mark: string } }>({ dialect: new PostgresDialect({ pool }) });
  return driver({
    source: fromKysely(orm, { pipeline }),
    root: orm,
    write: async (db, mark) => (await db.insertInto("work").values({ mark }).returning("id").executeTakeFirstOrThrow()).id,
    run: (db, statement) => kyselySql.raw(statement).execute(db),
    nest: (db, body) => (db as typeof orm).transaction().execute(body),
    transaction: (body) => orm.transaction().execute(body),
    outside: () => kyselySql`SELECT 1`.execute(orm),
    close: () => orm.destroy(),
  });
}

function onKnex({ max, ...connection }: Address): Driver {
  const knex = makeKnex({ client: "pg", connection, pool: { min: 0, max: max ?? 10 }, log: { warn() {} } });
  return driver({
    source: fromKnex(knex),
    root: knex,
    write: async (db, mark) => (await db<{ id: number; mark: string }>("work").insert({ mark }, ["id"]))[0]!.id,
    run: (db, statement) => db.raw(statement),
    nest: (db, body) => db.transaction(body),
    transaction: (body) => knex.transaction(body),
    outside: () => knex.raw("SELECT 1"),
    close: () => knex.destroy(),
  });
}

function onPrisma(address: Address): Driver {
  // The adapter of Prisma 5 does not listen for the loss of a connection.
  const pool = pgPool(address).on("connect", (client) => client.on("error", () => {}));
  const prisma = new PrismaClient({ adapter: new PrismaPg(pool) });
  return driver({
    source: fromPrisma(prisma),
    root: prisma,
    write: async (db, mark) => (await db.work.create({ data: { mark } })).id,
    run: (db, statement) => db.$executeRawUnsafe(statement),
    nest: (db, body) => db.$transaction(body),
    transaction: (body) => prisma.$transaction(body, { maxWait: 180_000, timeout: 180_000 }),
    outside: () => prisma.$queryRaw`SELECT 1`,
    close: () => prisma.$disconnect().then(() => pool.end()),
  });
}

export const drivers = {
  "pg": (address) => onPg(pgPool(address)),
  "pg-pipeline": (address) => onPg(pgPool(address, true)),
  "postgres": (address) => onPostgres(postgresJs(address)),
  "postgres3": (address) => onPostgres(postgresJs(address, postgres3 as never)),
  "drizzle-pg": (address) => onDrizzle(drizzleOnPg(pgPool(address))),
  "drizzle-postgres": (address) => onDrizzle(drizzleOnPostgres(postgresJs(address)) as never),
  "kysely": (address) => onKysely(address, false),
  "kysely-pipeline": (address) => onKysely(address, true),
  "knex": onKnex,
  "prisma": onPrisma,
} satisfies Record<string, (address: Address) => Driver>;

export type DriverName = keyof typeof drivers;
export const driverNames = Object.keys(drivers) as DriverName[];
