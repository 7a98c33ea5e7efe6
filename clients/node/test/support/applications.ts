// An application's own client on the joining driver, as its services use it. None of them sees `db`.
import { PrismaPg } from "@prisma/adapter-pg";
import { eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { integer, pgTable, text } from "drizzle-orm/pg-core";
import { joining, joiningPrisma } from "idempotency-pg/joining";
import makeKnex, { type Knex } from "knex";
import { type Generated, Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import { DataTypes, Sequelize, Transaction } from "sequelize";
import { DataSource, EntitySchema } from "typeorm";
import { PrismaClient } from "../prisma/generated/client.ts";
import type { Address } from "./drivers.ts";

export const driver = joining(pg);

export function joiningPool(config: pg.PoolConfig): pg.Pool {
  return new driver.Pool(config).on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
}

type Write = (mark: string) => PromiseLike<number>;
interface Row { id: number; mark: string }

export interface Application {
  /** Inserts a row into work, and returns its id. */
  write: Write;
  find(id: number): PromiseLike<Partial<Row> | null | undefined>;
  transaction(body: (write: Write) => Promise<unknown>, serializable?: boolean): PromiseLike<unknown>;
  close?(): Promise<unknown>;
}

function onPg(pool: pg.Pool): Application {
  const writeOn = (on: pg.Pool | pg.PoolClient): Write => async (mark) =>
    (await on.query<Row>("INSERT INTO work (mark) VALUES ($1) RETURNING id", [mark])).rows[0]!.id;
  return {
    write: writeOn(pool),
    find: (id) => new Promise((resolve, reject) =>
      pool.query<Row>("SELECT * FROM work WHERE id = $1", [id], (error, result) => (error ? reject(error) : resolve(result.rows[0])))),
    async transaction(body, serializable) {
      const client = await pool.connect();
      try {
        await client.query(serializable ? "BEGIN ISOLATION LEVEL SERIALIZABLE" : "BEGIN");
        await body(writeOn(client));
        await client.query("COMMIT");
      } catch (error) {
        await client.query("ROLLBACK");
        throw error;
      } finally {
        client.release();
      }
    },
  };
}

async function onTypeOrm(_pool: pg.Pool, { user, database, max }: Address): Promise<Application> {
  const work = new EntitySchema<Row>({ name: "work", columns: { id: { type: Number, primary: true, generated: true }, mark: { type: String } } });
  const source = await new DataSource({ type: "postgres", driver, username: user, database, poolSize: max, entities: [work] }).initialize();
  const writeOn = (manager: typeof source.manager): Write => async (mark) => (await manager.save(work, { mark } as Row)).id;
  return {
    write: writeOn(source.manager),
    find: (id) => source.getRepository(work).findOneBy({ id }),
    transaction: (body, serializable) => source.transaction(serializable ? "SERIALIZABLE" : "READ COMMITTED", (manager) => body(writeOn(manager))),
    close: () => source.destroy(),
  };
}

export function newSequelize({ user, database, max }: Address, options = {}): Sequelize {
  return new Sequelize({
    dialect: "postgres", dialectModule: driver, host: process.env.PGHOST, port: Number(process.env.PGPORT), username: user, database,
    pool: { max }, logging: false, ...options,
  });
}

function onSequelize(_pool: pg.Pool, address: Address): Application {
  const sequelize = newSequelize(address);
  const work = sequelize.define("work", { mark: DataTypes.TEXT }, { tableName: "work", timestamps: false });
  const writeOn = (transaction?: Transaction): Write => async (mark) =>
    (await work.create({ mark }, { transaction, fields: ["mark"] })).get("id") as number;
  return {
    write: writeOn(),
    find: async (id) => (await work.findByPk(id))?.get() as Row | undefined,
    transaction: (body, serializable) => sequelize.transaction(
      serializable ? { isolationLevel: Transaction.ISOLATION_LEVELS.SERIALIZABLE } : {}, (transaction) => body(writeOn(transaction))),
    close: () => sequelize.close(),
  };
}

function onPrisma(pool: pg.Pool): Application {
  const prisma = joiningPrisma(new PrismaClient({ adapter: new PrismaPg(pool) }));
  const patience = { maxWait: 180_000, timeout: 180_000 };
  return {
    // A batch transaction and findUnique are what Prisma collects across requests.
    write: async (mark) => (await prisma.$transaction([prisma.work.create({ data: { mark } })], patience))[0].id,
    find: (id) => prisma.work.findUnique({ where: { id } }),
    transaction: (body, serializable) => prisma.$transaction((tx) => body(async (mark) => (await tx.work.create({ data: { mark } })).id),
      { ...patience, isolationLevel: serializable ? "Serializable" : undefined }),
    close: () => prisma.$disconnect(),
  };
}

function onDrizzle(pool: pg.Pool): Application {
  const work = pgTable("work", { id: integer().primaryKey().generatedAlwaysAsIdentity(), mark: text().notNull() });
  const orm = drizzle(pool);
  const writeOn = (on: Pick<typeof orm, "insert">): Write => async (mark) => (await on.insert(work).values({ mark }).returning())[0]!.id;
  return {
    write: writeOn(orm),
    find: async (id) => (await orm.select().from(work).where(eq(work.id, id)))[0],
    transaction: (body, serializable) => orm.transaction((tx) => body(writeOn(tx)), serializable ? { isolationLevel: "serializable" } : undefined),
  };
}

function onKysely(pool: pg.Pool): Application {
  const orm = new Kysely<{ work: { id: Generated<number>; mark: string } }>({ dialect: new PostgresDialect({ pool }) });
  const writeOn = (on: typeof orm): Write => async (mark) =>
    (await on.insertInto("work").values({ mark }).returning("id").executeTakeFirstOrThrow()).id;
  return {
    write: writeOn(orm),
    find: (id) => orm.selectFrom("work").selectAll().where("id", "=", id).executeTakeFirst(),
    transaction: (body, serializable) =>
      orm.transaction().setIsolationLevel(serializable ? "serializable" : "read committed").execute((trx) => body(writeOn(trx))),
  };
}

function onKnex(knex: Knex): Application {
  const writeOn = (on: Knex): Write => async (mark) => (await on<Row>("work").insert({ mark }, ["id"]))[0]!.id;
  return {
    write: writeOn(knex),
    find: (id) => knex<Row>("work").where({ id }).first(),
    transaction: (body, serializable) => knex.transaction((trx) => body(writeOn(trx)), serializable ? { isolationLevel: "serializable" } : {}),
    close: () => knex.destroy(),
  };
}

const quiet = { client: "pg", log: { warn() {} } };

/** Each takes the guard's pool. Those that have a pool of their own take the address. */
export const applications: Record<string, (pool: pg.Pool, address: Address) => Application | Promise<Application>> = {
  "pg": onPg,
  "TypeORM": onTypeOrm,
  "Sequelize": onSequelize,
  "Prisma": onPrisma,
  "Drizzle": onDrizzle,
  "Kysely": onKysely,
  "Knex": (pool) => onKnex(makeKnex({ ...quiet, connectionPool: pool })),
  "Knex with its own pool"(_pool, { max, ...connection }) {
    const knex = makeKnex({ ...quiet, connection, pool: { min: 0, max } });
    (knex.client as { driver: unknown }).driver = driver;
    return onKnex(knex);
  },
};
