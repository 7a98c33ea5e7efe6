// node-postgres. Drizzle and Knex build on this, since they can lend us its connections.
import type pg from "pg";
import { type Connection, type Database, sqlControl } from "../database/connection.ts";
import { apart } from "../database/context.ts";
import type { Gate } from "../database/gate.ts";
import { send } from "./pg-batch.ts";
import { answer, emptyResult, readCall } from "./pg-call.ts";
import { watchClient, watchPool } from "./pg-watch.ts";

/** A pool of node-postgres, or what an adapter has made of another driver. */
export type Source<Db> = pg.Pool | Database<Db>;

const databases = new WeakMap<pg.Pool, Database<unknown>>();

export function toDatabase<Db>(source: Source<Db>): Database<Db> {
  if (typeof source?.connect === "function" && !("query" in source)) return source;
  if (!(source as pg.Pool | undefined)?.options || !("totalCount" in source)) throw unusable(source);
  if (!databases.has(source)) {
    watchPool(source);
    databases.set(source, {
      async connect() {
        const client = await source.connect();
        return pgConnection(client, (broken) => client.release(broken));
      },
    });
  }
  return databases.get(source) as Database<Db>;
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
  const onError = (): void => void (lost = true);
  // Without a listener, a lost connection would end the process.
  client.on("error", onError);
  watchClient(client);
  return Object.assign(sqlControl((statements) => send(client, statements, !borrowed && sent++ === 0)), {
    client,
    closable: true,
    borrowed,
    expose: (gate: Gate) => gatedClient(client, gate),
    release(broken: boolean) {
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
