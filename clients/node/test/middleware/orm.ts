// What the service needs from a driver or an ORM. Each file in orms/ gives it through that library's own API.
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { Database } from "idempotency-pg";
import pg from "pg";
import { from as copyFrom } from "pg-copy-streams";
import type { Level } from "../../../suite/src/middleware/script.ts";

export type Body<Db> = (db: Db) => Promise<void>;

/** It answers 503, which only a spent key replays. `rows` are the ends of the marks that it writes. */
export interface OwnRoute {
  rows: string[];
  run: (mark: string) => Promise<unknown>;
}

export interface Orm<Db = unknown> {
  /** What the middleware is given. */
  source: { pool: pg.Pool } | { database: Database<unknown> };
  /** The application's client, which is in no transaction. */
  root: Db;
  write(db: Db, mark: string): PromiseLike<unknown>;
  /** Gives the rows, if there are any. */
  sql(db: Db, text: string): PromiseLike<unknown>;
  transaction(db: Db, body: Body<Db>, level?: Level): PromiseLike<unknown>;
  savepoint?(db: Db, body: Body<Db>): PromiseLike<unknown>;
  session?(body: Body<Db>): PromiseLike<unknown>;
  copy?(db: Db, mark: string): PromiseLike<unknown>;
  without?: Record<string, string>;
  routes?: Record<string, OwnRoute>;
}

export const orm = <Db>(given: Orm<Db>): Orm => given;

export const POOL_SIZE = 5;
export const PATIENCE_MS = 180_000;

/** Where the variables of libpq point, for the libraries that don't read them. */
export const address = {
  host: process.env.PGHOST!, port: Number(process.env.PGPORT), user: process.env.PGUSER!, database: process.env.PGDATABASE!,
};

const ignore = (): void => {};

/** The suite cuts connections, also while they are checked out. */
export function newPool(options?: pg.PoolConfig): pg.Pool {
  return new pg.Pool({ max: POOL_SIZE, ...options }).on("error", ignore).on("connect", (client) => client.on("error", ignore));
}

export function copyOn(client: pg.ClientBase, mark: string): Promise<void> {
  return pipeline(Readable.from([`${mark}\n`]), client.query(copyFrom("COPY work (mark) FROM STDIN")));
}
