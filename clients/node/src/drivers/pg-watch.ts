// The hook at the commit, for node-postgres. It wraps methods of the library itself, so that it
// sees every connection of the process, even in a pool that an ORM hides.
import modules from "node:module";
import type pg from "pg";
import { plain, type Statement } from "../database/statements.ts";
import { currentContext, inCallersContext, inContext } from "../database/context.ts";
import { effectOf } from "../database/sql-effects.ts";
import type { Watcher } from "../database/watcher.ts";
import { type Query, sendAfter, sendUnprepared } from "./pg-batch.ts";
import { answer, type Call, emptyResult, readCall } from "./pg-call.ts";
import { Turns, wrap } from "./wrap.ts";

type Client = pg.Client & { readyForQuery?: boolean };

/** While we add statements to one call of a connection, its later calls wait. */
const turns = new Turns();
/** The watcher whose code last used each connection inside a transaction. */
const followers = new WeakMap<object, Watcher>();
const statuses = new WeakMap<object, { status?: string }>();

/**
 * A socket calls back in the context of whoever opened it, and a pool in that of whoever released a
 * connection. Either would make one request's query look like another's.
 */
function connectOutside(connect: (args: unknown[]) => unknown, args: unknown[]): unknown {
  const bound = args.map(inCallersContext);
  return inContext(undefined, () => connect(bound));
}

function watcherOf(client: object, own: Watcher | undefined): Watcher | undefined {
  const watcher = own?.watching ? own : followers.get(client);
  return watcher?.watching ? watcher : undefined;
}

export function watchPool(pool: object): void {
  wrap(pool, "connect", connectOutside);
}

export function watchClient(client: object): void {
  wrap(client, "connect", connectOutside);
  wrap(client, "query", (query, args, self) => {
    const own = currentContext()?.watcher;
    if (!watcherOf(self, own) && !turns.has(self)) return query(currentContext() ? args.map(inCallersContext) : args);
    const call = readCall(args);
    return answer(call, turns.take(self, () => {
      const watcher = watcherOf(self, own);
      return watcher ? watched(self as Client, query as Query, call, watcher, watcher === own) : query(call.args);
    }));
  });
}

/** An ORM may bring a copy of the library that is not the application's. */
export function watchLoadedCopies(): void {
  const createRequire = Reflect.get(modules, "createRequire"); // A bundler would rewrite a plain call.
  for (const [path, loaded] of Object.entries(createRequire(process.execPath).cache)) {
    if (!/[\\/]pg[\\/]lib[\\/](?:native[\\/])?index\.js$/.test(path)) continue;
    const { Pool, Client } = loaded!.exports as Partial<typeof pg>;
    if (Pool) watchPool(Pool.prototype);
    watchClient((Client ?? (loaded!.exports as typeof pg.Client)).prototype);
  }
}

export function addressOf(client: pg.ClientBase): string {
  const { host, port, database } = client as pg.Client;
  return JSON.stringify([host, port, database]);
}

async function watched(client: Client, query: Query, call: Call, watcher: Watcher, isOwn: boolean): Promise<unknown> {
  const effect = effectOf(call.text);
  if (effect === "none" && !followers.has(client)) return query(call.args);
  const status = await statusOf(client, query);
  if (status === "I") followers.delete(client);
  if (effect === "none") return query(call.args);
  const rollBack = async (error: unknown): Promise<never> => {
    await statusOf(client, query).then((now) => (now === "I" ? undefined : query(["ROLLBACK"]))).catch(() => {});
    throw error;
  };

  // Requests may share a transaction, whose commit can spend only one key.
  const former = followers.get(client);
  if (status === "T" && former?.watching && former !== watcher) {
    await Promise.resolve(former.inDoubt(call.text)).catch(effect === "commit" ? rollBack : undefined);
  }
  if (status === "T" && watcher.followsTransactions) followers.set(client, watcher);

  const inBlock = status === "T" || status === "E";
  const commitsNothing = inBlock ? effect === "query" || effect === "other" : effect === "commit" && status === "I";
  // The COMMIT of a failed transaction gets its usual answer.
  if (commitsNothing || (effect === "commit" && status === "E") || (!isOwn && !inBlock)) return query(call.args);

  if (status === undefined || call.inParts || (effect !== "commit" && effect !== "query")) {
    await watcher.inDoubt(call.text);
    return query(call.args);
  }

  const address = addressOf(client);
  let result: unknown;
  if (!inBlock && "connection" in client && !watcher.needsBegin(address)) {
    await watcher.commit({ address, sql: call.text, async send(last) {
      if (!last) return void (result = await query(call.args));
      const outcome = await sendAfter(client, query, call, last);
      result = outcome.result;
      if (outcome.sent) return outcome.value;
      // It has committed, so the retry that this error invites must not run it again.
      await watcher.inDoubt(call.text);
      throw new TypeError("a wrapper of node-postgres has replaced a query's values, so its commit could not be seen");
    } });
    return result;
  }

  const run = async (...statements: Statement[]) => (await sendUnprepared(client, statements, query))?.wrote ?? undefined;
  const commit = plain(inBlock ? call.text : "COMMIT");
  try {
    if (!inBlock) await query(["BEGIN"]);
    result = inBlock ? emptyResult("COMMIT") : await query(call.args);
    await watcher.commit({ address, sql: call.text, ask: run, send: (last) => (last ? run(last, commit) : run(commit)) });
    return result;
  } catch (error) {
    return rollBack(error);
  }
}

/** The server's own word, after all that is under way: "I" outside a transaction, "T" inside, "E" inside a failed one. */
async function statusOf(client: Client, query: Query): Promise<string | undefined> {
  const told = (client as { getTransactionStatus?(): string | null }).getTransactionStatus?.bind(client);
  // Older versions only pass the server's message on.
  if (!told && !statuses.has(client)) {
    const seen = {};
    statuses.set(client, seen);
    (client.connection as pg.Connection | undefined)?.on("readyForQuery", ({ status }: { status: string }) => Object.assign(seen, { status }));
  }
  const status = (): string | undefined => told?.() ?? statuses.get(client)?.status;
  if (!client.readyForQuery || !status()) await query([""]);
  return status();
}
