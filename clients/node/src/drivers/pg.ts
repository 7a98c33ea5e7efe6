// node-postgres. Drizzle and Knex build on this, since they can lend us its connections.
import type pg from "pg";
import { type Connection, type Database, sqlControl } from "../database/connection.ts";
import { apart } from "../database/context.ts";
import type { Gate } from "../database/gate.ts";
import { send } from "./pg-batch.ts";
import { answer, emptyResult, readCall } from "./pg-call.ts";
import { addressOf, watchClient, watchLoadedCopies, watchPool } from "./pg-watch.ts";

/** A pool of node-postgres, or what an adapter has made of another driver. */
export type Source<Db> = pg.Pool | Database<Db>;

const databases = new WeakMap<object, Database<unknown>>();

export function toDatabase<Db>(source: Source<Db>): Database<Db> {
  if (!databases.has(source)) {
    databases.set(source, typeof source?.connect === "function" && !("query" in source) ? source : onPool(source as pg.Pool));
    watchLoadedCopies();
  }
  return databases.get(source) as Database<Db>;
}

function onPool(pool: pg.Pool): Database<pg.ClientBase> {
  if (!pool?.options || !("totalCount" in pool)) throw unusable(pool);
  watchPool(pool);
  const Pool = pool.constructor as typeof pg.Pool;
  return { connect: () => borrow(pool), spare: sparePool(Pool, () => pool.options, (client) => pool.emit("connect", client)) };
}

async function borrow(pool: pg.Pool): Promise<Connection<pg.ClientBase>> {
  const client = await pool.connect();
  return pgConnection(client, (broken) => client.release(broken));
}

/** Its connections close after a second, so nobody has to end it. */
export function sparePool(Pool: typeof pg.Pool, settings: () => pg.PoolConfig, onConnect: (client: pg.PoolClient) => unknown = () => {}) {
  let pool: pg.Pool | undefined;
  const own = { max: 2, min: 0, idleTimeoutMillis: 1000, connectionTimeoutMillis: 0, allowExitOnIdle: true };
  // The libraries hide the password from a spread.
  return (): Promise<Connection<pg.ClientBase>> =>
    borrow((pool ??= new Pool({ ...settings(), password: settings().password, ...own }).on("connect", onConnect).on("error", () => {})));
}

/** Says what to pass in place of a client that is no source. */
export function unusable(client: unknown, expected = "a pg.Pool, or the result of an adapter such as fromDrizzle(db)"): TypeError {
  if (typeof client === "function" && "transaction" in client && !("reserve" in client) && !("client" in client)) {
    return new TypeError("Neon's HTTP driver cannot keep a transaction open, which the guard needs. Use its Pool, " +
      "or guard a single statement with the SQL function idem_insert or idem_call");
  }
  return new TypeError(`expected ${expected}`);
}

export function pgConnection(client: pg.ClientBase, release: (broken: boolean) => void, borrowed = false): Connection<pg.ClientBase> {
  let lost = false;
  let sent = 0;
  let onNotice: ((notice: { code?: string; message?: string; hint?: string }) => void) | undefined;
  const onError = (): void => void (lost = true);
  // Without a listener, a lost connection would end the process.
  client.on("error", onError);
  watchClient(client);
  return Object.assign(sqlControl((statements) => send(client, statements, !borrowed && sent++ === 0)), {
    address: addressOf(client),
    closable: true,
    borrowed,
    expose: (gate: Gate) => gatedClient(client, gate),
    onWarning(listener: (message: string) => void) {
      client.on("notice", (onNotice = ({ code, message, hint }) => void (code === "01000" && listener(`${message}. ${hint ?? ""}`))));
    },
    release(broken: boolean) {
      if (onNotice) client.off("notice", onNotice);
      if (!broken && !lost) client.off("error", onError);
      release(broken || lost);
    },
  });
}

function gatedClient(client: pg.ClientBase, gate: Gate): pg.ClientBase {
  const send = client.query.bind(client) as (...args: unknown[]) => Promise<unknown>;

  function query(...args: unknown[]): unknown {
    const call = readCall(args);
    if (call.submittable) {
      // A cursor or a stream has no promise to reject.
      const refusal = gate.refusal(call.text);
      if (refusal) throw refusal;
      return apart(() => send(...args));
    }
    // Drizzle and Knex send BEGIN when they make their transaction object, and ours is open already.
    return answer(call, /^begin;?$/i.test(call.text)
      ? Promise.resolve(emptyResult("BEGIN"))
      : gate.pass(call.text, () => send(...call.args)));
  }

  function refuse(): never {
    throw new TypeError("the guard gives the connection back itself");
  }

  const replaced: Record<string | symbol, unknown> = { __proto__: null, query, release: refuse, end: refuse };
  return new Proxy(client, { get: (target, name): unknown => replaced[name] ?? Reflect.get(target, name) });
}
