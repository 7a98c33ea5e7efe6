// The hook at the commit, for postgres.js. A query is sent by its `handler`, of which the pool, each
// reserved connection and each transaction has its own. So the handler tells where a query runs.
import type postgres from "postgres";
import type { Row } from "../database/connection.ts";
import { plain, type Statement } from "../database/statements.ts";
import { currentContext } from "../database/context.ts";
import { effectOf, transactionEnd } from "../database/sql-effects.ts";
import type { Watcher } from "../database/watcher.ts";
import { sqlstate } from "../errors.ts";
import { Turns, wrap } from "./wrap.ts";

type Handler = ((query: Query) => void) & { options?: object };
type Settle = (value: unknown) => void;
type Method = (...args: unknown[]) => unknown;

/** The members of a query that postgres.js does not declare. */
export interface Query {
  strings: string[];
  args: unknown[];
  parts?: Query[];
  executed: boolean;
  handler: Handler;
  resolve: Settle;
  reject: Settle;
  cursorFn?: unknown;
  streaming?: boolean;
  options: { onexecute?: unknown };
}

interface Place {
  address: string;
  /** Only for a transaction: the one that will see its commit. */
  watcher?: Watcher;
  /** Only for the pool's own handler. */
  pool?: postgres.Sql;
  /** Whether a pool of one connection has been sent BEGIN as text, and no end since. */
  begun?: boolean;
}

/** By the handler, and also by the pool's options, which are all that version 4 gives the handler of its COMMIT. */
const places = new WeakMap<object, Place>();
const turns = new Turns();

/** The queries of a key's own transaction. */
export const gatedQueries = new WeakSet<object>();

export function isQuery(value: unknown): value is Query {
  return value instanceof Promise && "handler" in value;
}

export function textOf({ strings, args, parts }: Query): string {
  if (parts) return parts.map(textOf).join(";");
  return strings.reduce((text, string, i) => {
    const argument = args[i - 1];
    return text + (isQuery(argument) ? textOf(argument) : " $0 ") + string;
  }, "").slice(" $0 ".length);
}

export function addressOf({ options: { host, port, path, database } }: postgres.Sql): string {
  return JSON.stringify([host, port, path, database]);
}

function handlerOf(sql: unknown): Handler {
  return ((sql as postgres.Sql).unsafe("") as unknown as Query).handler;
}

export function watchPostgres(pool: postgres.Sql): void {
  const sample: unknown = pool`SELECT 1`;
  if (!isQuery(sample) || !["strings", "args", "reject", "executed"].every((name) => name in sample)) {
    throw new TypeError("this version of postgres.js hides its queries, so its commits cannot be seen");
  }
  if (places.has(sample.handler)) return;
  const address = addressOf(pool);
  places.set(sample.handler, { address, pool }).set(pool.options, { address });
  noteTransactions(pool, address);
  wrap(sample, "handle", (handle, args, self) => {
    const query = self as Query;
    const { handler } = query;
    const watcher = currentContext()?.watcher;
    const place = places.get(handler);
    const pool = place?.begun ? undefined : place?.pool;
    // Only sql.begin of version 3 has `onexecute`.
    if (place?.pool?.options.max === 1 && !query.executed && !query.options.onexecute) {
      const sql = textOf(query);
      place.begun = !transactionEnd(sql) && (place.begun || /^\s*(?:BEGIN|START)\b/i.test(sql));
    }
    // The library opens a connection with queries of its own, whose handler is `execute` or does nothing.
    const isOwn = gatedQueries.has(query) || handler.name === "execute" || handler.length === 0;
    if (query.executed || isOwn || (!watcher?.watching && !turns.has(handler))) return handle(args);
    query.handler = Object.assign(() => {
      query.handler = handler;
      const send = async (): Promise<void> => (watcher?.watching ? watched(query, watcher, pool) : handler(query));
      (pool && !place!.begun ? send() : turns.take(handler, send)).catch((error) => query.reject(error));
    }, handler);
    return handle(args);
  });
}

function noteTransactions(sql: object, address: string, outer?: Watcher): void {
  for (const name of ["begin", "savepoint"].filter((name) => name in sql)) {
    wrap(sql, name, (begin, args) => {
      const body = args.at(-1) as Method;
      const watcher = outer ?? currentContext()?.watcher;
      if (typeof body !== "function" || !watcher?.watching) return begin(args);
      return begin([...args.slice(0, -1), (inner: object) => {
        places.set(handlerOf(inner), { address, watcher });
        noteTransactions(inner, address, watcher);
        return body(inner);
      }]);
    });
  }
}

async function watched(query: Query, watcher: Watcher, pool: postgres.Sql | undefined): Promise<void> {
  const { handler } = query;
  const sql = textOf(query);
  const effect = effectOf(sql);
  const place = places.get(handler);

  if (effect === "commit") return commit(query, watcher, (place ?? places.get(handler.options ?? {}))?.address);
  if (effect === "none" || (place?.watcher === watcher && effect !== "hidden commit")) return handler(query);
  if (effect === "query" && pool && !query.cursorFn && !query.streaming) {
    // The transaction's COMMIT comes back to this hook.
    const { outcome, resolve, reject } = intercept(query);
    return pool.begin((inner) => (handlerOf(inner)(query), outcome)).then(resolve, reject);
  }
  await watcher.inDoubt(sql);
  handler(query);
}

async function commit(query: Query, watcher: Watcher, address: string | undefined): Promise<void> {
  const { handler } = query;
  const { outcome, resolve, reject } = intercept(query);
  let sent = false;

  /** The COMMIT of a failed transaction gets its usual answer. */
  async function ask({ text, values }: Statement): Promise<string | undefined> {
    const Class = query.constructor as new (...args: unknown[]) => Query & Promise<Row[]>;
    const own = Object.assign(new Class([text], values, handler), { executed: true });
    handler(own);
    return own.then((rows) => rows[0]?.wrote ?? undefined, (error) => (sqlstate(error) === "25P02" ? undefined : Promise.reject(error as Error)));
  }

  async function send(last?: Statement): Promise<string | undefined> {
    sent = true;
    const asking = last && ask(last);
    handler(query);
    await Promise.allSettled([asking, outcome]);
    return (await Promise.all([asking, outcome]))[0];
  }

  try {
    await watcher.commit({ address, sql: "", ask, send });
    resolve(await outcome);
  } catch (error) {
    if (!sent) await ask(plain("ROLLBACK")).catch(() => {});
    reject(error);
  }
}

/** Takes a query's outcome, which its caller then gets only through `resolve` or `reject`. */
function intercept(query: Query): { outcome: Promise<unknown>; resolve: Settle; reject: Settle } {
  const [ok, failed] = "fulfil" in query ? ["fulfil", "fail"] : ["resolve", "reject"];
  const { [ok]: resolve, [failed]: reject } = query as unknown as Record<string, Settle>;
  const outcome = new Promise((resolve, reject) => Object.assign(query, { [ok]: resolve, [failed]: reject }));
  return { outcome, resolve: resolve!, reject: reject! };
}
