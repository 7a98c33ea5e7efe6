// postgres.js, versions 3 and 4.
import { readFileSync } from "node:fs";
import type postgres from "postgres";
import { type Connection, type Database, firstRow, heldControl, hold, type Row, sqlControl } from "../database/connection.ts";
import type { Statement } from "../database/statements.ts";
import type { Gate } from "../database/gate.ts";
import { unusable } from "./pg.ts";
import { addressOf, gatedQueries, isQuery, type Query, textOf, watchPostgres } from "./postgres-watch.ts";

type Sql = postgres.TransactionSql;
type Body = (sql: Sql) => unknown;

/** Runs the body in a savepoint, on a `sql` that is already gated. */
type Savepoint = (body: Body) => Promise<unknown>;

/**
 * Hands the guarded work a `sql` like that of `sql.begin`.
 * @example
 * guard((sql) => createOrder(sql), { database: fromPostgres(postgres()), scope });
 */
export function fromPostgres<Types extends Record<string, unknown>>(
  sql: postgres.Sql<Types>,
): Database<postgres.TransactionSql<Types>> {
  if (typeof sql?.reserve !== "function") throw unusable(sql, "the result of postgres(), of version 3.4.4 or later, and not a transaction");
  const pool = sql as unknown as postgres.Sql;
  watchPostgres(pool);
  let spares: Promise<postgres.Sql> | undefined;
  const spare = async (): Promise<Connection<Sql>> => connect(await (spares ??= sparePool(pool)));
  return { connect: () => connect(pool), spare } as unknown as Database<postgres.TransactionSql<Types>>;
}

async function connect(pool: postgres.Sql): Promise<Connection<Sql>> {
  // Version 3 does not tell when a reserved connection is lost, and would run later queries on a new one.
  return Object.assign(await ("batch" in pool ? reserve(pool) : throughBegin(pool)), { address: addressOf(pool) });
}

/** Its connections close after a second, so nobody has to end it. */
async function sparePool({ options }: postgres.Sql): Promise<postgres.Sql> {
  // Not a literal, or a bundler would need the library even for Drizzle on node-postgres.
  const name = "postgres";
  const { default: open } = await import(/* webpackIgnore: true */ name) as { default: typeof postgres };
  // Without `shared`, the library reads the options anew, and may be another version.
  const own = Object.entries(options).filter(([name]) => !/^(?:shared|parameters|parsers|serializers|transform|types)$/.test(name));
  return open({ ...Object.fromEntries(own), max: 2, min: 0, idle_timeout: 1 } as never);
}

function prepared(sql: Pick<Sql, "unsafe">, { text, values }: Statement): postgres.PendingQuery<Row[]> {
  return sql.unsafe<Row[]>(text, values, { prepare: true });
}

async function reserve(pool: postgres.Sql): Promise<Connection<Sql>> {
  const reserved = await pool.reserve();
  // A batch ends with one Sync, so that the server answers in one packet.
  const control = sqlControl(async (statements) => {
    const results = await reserved.batch(statements.map((statement) => prepared(reserved, statement)));
    return results.find((rows) => rows.length > 0)?.[0];
  });
  return Object.assign(control, {
    expose(gate: Gate) {
      let savepoints = 0;
      const sql = gatedSql(reserved as unknown as Sql, gate, async (body) => {
        const name = `idempotency_${savepoints++}`;
        await sql.unsafe(`SAVEPOINT ${name}`);
        try {
          const result = body(sql);
          const value: unknown = await (Array.isArray(result) ? Promise.all(result) : result);
          await sql.unsafe(`RELEASE ${name}`);
          return value;
        } catch (error) {
          await sql.unsafe(`ROLLBACK TO ${name}`);
          throw error;
        }
      });
      return sql;
    },
    release: () => reserved.release(),
  });
}

async function throughBegin(pool: postgres.Sql): Promise<Connection<Sql>> {
  const held = await hold<Sql>((body) => pool.begin(body));

  function assertConnected(): void {
    if (held.lost) throw new Error("the connection to the database was lost");
  }

  async function run(statement: Statement): Promise<Row | undefined> {
    assertConnected();
    return firstRow([prepared(held.value, statement)]);
  }

  async function commit(last: Statement): Promise<Row | undefined> {
    assertConnected();
    return firstRow([prepared(held.value, last).execute(), held.finish().then(() => [])]);
  }

  function expose(sql: Sql, gate: Gate): Sql {
    const savepoint: Savepoint = (body) => gate.pass("", () => {
      assertConnected();
      return sql.savepoint((inner) => body(expose(inner, gate)));
    });
    return gatedSql(sql, gate, savepoint, assertConnected);
  }

  return { ...heldControl(held, run, commit), expose: (gate) => expose(held.value, gate) };
}

function gatedSql(sql: Sql, gate: Gate, savepoint: Savepoint, assertConnected = (): void => {}): Sql {
  function gated(value: unknown): unknown {
    if (!isQuery(value)) return value;
    gatedQueries.add(value);
    const { handler, reject } = value;
    value.reject = (error) => {
      gate.noteError(error);
      reject.call(value, error);
    };
    value.handler = Object.assign((query: Query) => {
      try {
        const refusal = gate.refusal(textOf(query));
        if (refusal) throw refusal;
        assertConnected();
      } catch (error) {
        return query.reject(error);
      }
      handler(query);
    }, handler);
    return value;
  }

  const gating = (method: unknown) => (...args: unknown[]) => gated((method as (...args: unknown[]) => unknown)(...args));
  const nested = (...args: unknown[]): Promise<unknown> => savepoint(args.at(-1) as Body);
  const unsafe = gating(sql.unsafe.bind(sql));
  const result = gating(sql);
  return Object.assign(result, sql, {
    unsafe,
    batch: "batch" in sql ? gating(sql.batch.bind(sql)) : undefined,
    file: (path: string, ...rest: unknown[]) => unsafe(readFileSync(path, "utf8"), ...rest),
    notify: (channel: string, payload: unknown) => Promise.resolve(result`SELECT pg_notify(${channel}, ${String(payload)})`),
    begin: nested,
    savepoint: nested,
    rollback: () => Promise.resolve(unsafe("ROLLBACK")),
    prepare() {
      throw gate.refusal("PREPARE TRANSACTION")!;
    },
    release: undefined,
    [Symbol.dispose]: undefined,
    [Symbol.asyncDispose]: undefined,
  });
}
