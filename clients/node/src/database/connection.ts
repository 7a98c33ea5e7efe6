// What the core needs from a driver, and the two ways in which a driver can provide it.
import type { Gate } from "./gate.ts";
import { plain, type Statement } from "./statements.ts";

export const ISOLATION_LEVELS = ["read committed", "repeatable read", "serializable"] as const;
export type Isolation = (typeof ISOLATION_LEVELS)[number];

export type Row = Record<string, string | null>;

/** A source of transactions of the type Db. Get one from an adapter: its members may change. */
export interface Database<Db> {
  connect(): Promise<Connection<Db>>;
  /** A connection from outside the application's pool, for a lease's own calls. Only a driver that has the hook at the commit has it. */
  spare?: () => Promise<Connection<unknown>>;
}

/** Each method that takes a statement returns its first row. */
export interface Connection<Db> {
  /** As the hook at the commit spells it. */
  address?: string;
  /** Whether `release(true)` closes the connection, whatever it is doing. */
  closable?: boolean;
  /** Whether the connection is in a transaction of the caller's, which our COMMIT must never end. */
  borrowed?: boolean;
  begin(first?: Statement, isolation?: Isolation): Promise<Row | undefined>;
  /** Without `begin`, a single statement may be run, and it commits by itself. */
  run(statement: Statement): Promise<Row | undefined>;
  /** A whole transaction, since a proxy would take a lone SELECT for a read. */
  alone(statement: Statement): Promise<Row | undefined>;
  /** Commits only if the statement succeeds. */
  commit(last: Statement): Promise<Row | undefined>;
  rollback(): Promise<void>;
  /** The driver's transaction object, whose statements must all pass the gate. */
  expose(gate: Gate): Db | Promise<Db>;
  /** Passes on the server's warnings until the release, where the driver would hide them. */
  onWarning?(listener: (message: string) => void): void;
  release(broken: boolean): void;
}

type Control = Omit<Connection<never>, "expose" | "release">;

/**
 * For a driver that lends us a connection. `send` takes statements of which at most one has rows,
 * and sends them in one round trip if it can. Object.assign adds to the result faster than a spread.
 */
export function sqlControl(send: (statements: Statement[]) => Promise<Row | undefined>): Control {
  return {
    begin: (first, isolation) => send([plain(isolation ? `BEGIN ISOLATION LEVEL ${isolation}` : "BEGIN"), ...(first ? [first] : [])]),
    run: (statement) => send([statement]),
    alone: (statement) => send([plain("BEGIN ISOLATION LEVEL READ COMMITTED"), statement, plain("COMMIT")]),
    commit: (last) => send([last, plain("COMMIT")]),
    rollback: async () => void (await send([plain("ROLLBACK")])),
  };
}

/** For a driver that lends a connection only with a transaction, which is open from the start. */
export function heldControl(
  held: Held<unknown>,
  run: Control["run"],
  commit: Control["commit"] = (last) => run(last).then((row) => held.finish().then(() => row)),
): Omit<Connection<never>, "expose"> {
  let begun = false;
  return {
    async begin(first, isolation) {
      begun = true;
      if (isolation) await run(plain(`SET TRANSACTION ISOLATION LEVEL ${isolation}`));
      return first && run(first);
    },
    run: (statement) => (begun ? run(statement) : commit(statement)),
    alone: commit,
    commit,
    rollback: () => held.abort(),
    release: () => void held.abort(),
  };
}

export type RowsOf = (statement: Statement) => PromiseLike<readonly Row[]>;

export function together(statements: Statement[], rowsOf: RowsOf): Promise<Row | undefined> {
  return firstRow(statements.map(rowsOf));
}

export async function inTurn(statements: Statement[], rowsOf: RowsOf): Promise<Row | undefined> {
  let row;
  for (const statement of statements) {
    // Kysely makes up a row for a COMMIT.
    const rows = await rowsOf(statement);
    row ??= rows[0];
  }
  return row;
}

/** The first row of queries that are all under way. It waits for each, even if one fails. */
export async function firstRow(queries: PromiseLike<readonly Row[]>[]): Promise<Row | undefined> {
  let row;
  for (const result of await Promise.allSettled(queries)) {
    if (result.status === "rejected") throw result.reason;
    row ??= result.value[0];
  }
  return row;
}

export interface Held<T> {
  value: T;
  /** Whether the driver has ended the call by itself, as after the loss of its connection. */
  lost: boolean;
  /** Lets the callback return, and waits for what the driver does then. */
  finish(): Promise<void>;
  /** Lets the callback throw, and waits in the same way. */
  abort(): Promise<void>;
}

/** For a driver that lends something only to a callback: keeps that callback from returning. */
export function hold<T>(lend: (callback: (value: T) => Promise<void>) => Promise<unknown>): Promise<Held<T>> {
  return new Promise((resolve, reject) => {
    let held: Held<T> | undefined;
    const ended = lend((value) => new Promise((finish, abort) => {
      held = {
        value,
        lost: false,
        async finish() {
          if (!this.lost) finish();
          await ended;
        },
        async abort() {
          if (!this.lost) abort(new Error("rolled back"));
          await ended.catch(() => {});
        },
      };
      resolve(held);
    }));
    ended.catch((error: Error) => (held ? (held.lost = true) : reject(error)));
  });
}
