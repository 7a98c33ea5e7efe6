// One guarded transaction, from borrowing its connection to giving it back.
import {
  DatabaseUnavailable, IdempotencyError, isConflict, isReadOnly, messageOf, sqlstate, SwallowedError, TransactionMisuse,
  typedError,
} from "../errors.ts";
import { warn } from "../options.ts";
import type { Connection, Database, Row } from "./connection.ts";
import { plain, type Statement } from "./statements.ts";
import { apart } from "./context.ts";
import { Gate } from "./gate.ts";
import { FIND_INSTALLATION, type Installation, installationOf, qualified, setRole } from "./installation.ts";
import type { TransactionOptions } from "./settings.ts";
import { atLeastMs, DEFAULT_TIMEOUT_MS, within } from "./time-limit.ts";
import { Work } from "./work.ts";

/** The SQLSTATEs of a lost connection, of too many connections and of a server that stops or starts. */
const UNAVAILABLE = /^(?:08|53300|57P)/;
/** No such function, and no such schema. */
const MISSING = /^(?:42883|3F000)/;

const LEAVE_STANDBY = plain(`SELECT pg_catalog.pg_terminate_backend(pg_catalog.pg_backend_pid())::text
  WHERE pg_catalog.current_setting('transaction_read_only') = 'on'`);

/** How long a lease's own call waits for the application's pool before it also asks for a spare connection. */
const POOL_PATIENCE_MS = 100;

const installations = new WeakMap<object, Installation>();

/** It is known once a transaction has begun. */
export function installationIn(database: Database<unknown>): Installation | undefined {
  return installations.get(database);
}

type Body<Db, T> = (transaction: Transaction<Db>) => Promise<T>;

/** The first statement has found the short way gone, as after a move to the C edition or to Citus. */
class NoShortWay extends Error {}

/** Runs `body`, and rolls back unless it has committed. It never joins a transaction that is under way. */
export function transact<Db, T>(database: Database<Db>, options: TransactionOptions, body: Body<Db, T>): Promise<T> {
  return apart(async () => {
    if (!installations.has(database)) {
      await borrow(database, options, async (lookup) => {
        const row = (await lookup.alone(FIND_INSTALLATION))!;
        if (row.schema) installations.set(database, installationOf(row, lookup.address));
      });
    }
    return borrow(database, options, body).catch((error) => {
      if (!(error instanceof NoShortWay)) throw error;
      return borrow(database, options, body);
    });
  });
}

async function borrow<Db, T>(database: Database<Db>, options: TransactionOptions, body: Body<Db, T>): Promise<T> {
  const connection = await connect(database, options.timeoutMs ?? DEFAULT_TIMEOUT_MS, options.mayUseSpare);
  if (connection.borrowed) {
    connection.release(false);
    throw new TypeError("the guard opens its own transaction, so give it the database and not a transaction");
  }
  const transaction = new Transaction(database, connection, options);
  try {
    return await body(transaction);
  } finally {
    await transaction.end();
  }
}

async function connect<Db>(database: Database<Db>, timeoutMs: number, mayUseSpare = false): Promise<Connection<Db>> {
  const connecting = mayUseSpare && database.spare ? connectOrSpare(database) : database.connect();
  try {
    return await within(timeoutMs, connecting, () => {
      connecting.then((connection) => connection.release(false), () => {});
      return new Error(`no connection within ${timeoutMs} ms`);
    });
  } catch (cause) {
    throw unavailable(cause);
  }
}

function connectOrSpare<Db>(database: Database<Db>): Promise<Connection<Db>> {
  return new Promise((resolve, reject) => {
    let settled = false;
    function take(connection: Connection<unknown>): void {
      if (settled) connection.release(false);
      else resolve(connection as Connection<Db>);
      settled = true;
    }
    const timer = setTimeout(() => void database.spare!().then(take, (error) => {
      warn(`the pool is full and no spare connection could be opened, so a lease may run out: ${messageOf(error)}`);
    }), POOL_PATIENCE_MS);
    void database.connect().finally(() => clearTimeout(timer)).then(take, (error: Error) => {
      settled = true;
      reject(error);
    });
  });
}

async function leaveStandby(database: Database<unknown>, timeoutMs: number): Promise<void> {
  const connection = await connect(database, timeoutMs);
  await within(timeoutMs, connection.run(LEAVE_STANDBY).finally(() => connection.release(false)), () => new Error());
}

function isDisconnection(error: unknown): boolean {
  const code = sqlstate(error);
  return code === undefined || UNAVAILABLE.test(code);
}

function unavailable(cause: unknown): DatabaseUnavailable {
  return new DatabaseUnavailable(`the database is unavailable: ${messageOf(cause)}`, { cause });
}

export class Transaction<Db> {
  /** Whether a statement of ours has lost its connection. A COMMIT may have succeeded all the same. */
  disconnected = false;
  private readonly gate = new Gate();
  private readonly timeoutMs: number;
  private readonly installation: Installation | undefined;
  private open = false;
  /** What ran out of time: the user's code, or a statement of ours. */
  private late?: "work" | "statement";
  private onStandby = false;

  constructor(
    private readonly database: Database<Db>,
    private readonly connection: Connection<Db>,
    private readonly options: TransactionOptions,
  ) {
    this.timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    this.installation = installations.get(database);
  }

  get address(): string | undefined {
    return this.connection.address;
  }

  get hasShortWay(): boolean {
    return this.installation?.hasShortWay ?? false;
  }

  begin(first?: Statement): Promise<Row | undefined> {
    this.open = true;
    return this.start(this.connection.begin(first && qualified(first, this.installation), this.options.isolation), first);
  }

  /** In place of `begin`: runs one statement, which commits by itself. */
  async alone(statement: Statement): Promise<Row | undefined> {
    this.open = true;
    const row = await this.start(this.connection.alone(qualified(statement, this.installation)), statement);
    this.open = false;
    return row;
  }

  /**
   * Runs the user's code, once for each transaction. `complete` makes the result from what that code
   * returned. It shares the time limit. By then `db` refuses queries.
   */
  async work<T, U>(code: (db: Db) => T | PromiseLike<T>, complete: (value: T) => U | Promise<U>): Promise<U> {
    const { gate } = this;
    const work = new Work(this.options, "transaction");
    const assertNoMisuse = (): void => {
      const misuse = gate.misuse ?? work.refused;
      if (misuse) throw misuse;
    };
    let returned = false;
    const run = async (db: Db): Promise<U> => {
      const value = await code(db);
      returned = true;
      gate.close();
      assertNoMisuse();
      const result = await complete(value);
      work.running = false;
      assertNoMisuse();
      return result;
    };
    try {
      const running = Promise.resolve(this.connection.expose(gate)).then((db) => work.run(() => run(db)));
      return await within(this.timeoutMs, running, () => this.timeOut(returned));
    } catch (error) {
      gate.close();
      work.running = false;
      assertNoMisuse();
      if (this.late) throw error;
      const conflict = [error, gate.lastError].find(isConflict);
      throw conflict ? typedError(conflict) : (this.standbyError(gate.lastError) ?? error);
    }
  }

  async run(statement: Statement): Promise<Row | undefined> {
    const send = (given: Statement) => this.answer(this.connection.run(given), given).catch((error) => this.fail(error));
    const ours = qualified(statement, this.installation);
    if (!this.gate.mayHaveSetRole || !this.installation) return send(ours);
    // The work's role may have no right to our functions, but its deferred triggers must still see it.
    const { previous } = (await send(setRole(this.installation.role)))!;
    const row = await send(ours);
    await send(setRole(previous!));
    return row;
  }

  /** Some statement must come last, because COMMIT rolls a failed transaction back without an error. */
  async commit(last?: Statement): Promise<Row | undefined> {
    if (last && this.gate.mayHaveSetRole) {
      const row = await this.run(last);
      await this.commit();
      return row;
    }
    const committing = this.connection.commit(last ? qualified(last, this.installation) : plain("SELECT 1"));
    const row = await this.answer(committing).catch((error) => this.fail(error));
    this.open = false;
    return row;
  }

  /** After the work has failed. No driver's error tells a lost connection from an error of the work's own. */
  async assertConnected(): Promise<void> {
    await this.answer(this.connection.run(plain("SELECT 1"))).catch((error) => {
      if (isDisconnection(error)) throw unavailable(error);
    });
  }

  async end(): Promise<void> {
    const { connection } = this;
    if (connection.closable && (this.onStandby || this.late === "statement")) return connection.release(true);
    if (this.open || this.late) {
      const ending = connection.rollback().then(() => false, () => true);
      const inTime = within(this.timeoutMs, ending, () => new Error()).catch(() => true);
      // A connection that cannot be closed must not go back to its pool before the rollback.
      const released = (connection.closable ? inTime : ending).then((broken) => connection.release(broken));
      // After a timeout the rollback may be queued behind a query that is still running.
      if (!this.late) await Promise.race([released, inTime]);
    } else {
      connection.release(false);
    }
    // Where a driver cannot be told to close a connection, the server does it.
    if (this.onStandby) await leaveStandby(this.database, this.timeoutMs).catch(() => {});
  }

  private async start(starting: Promise<Row | undefined>, statement?: Statement): Promise<Row | undefined> {
    try {
      return await this.answer(starting, statement);
    } catch (error) {
      this.onStandby = isReadOnly(error);
      if (this.onStandby || isDisconnection(error)) throw unavailable(error);
      if (!MISSING.test(sqlstate(error)!)) throw typedError(error);
      if (statement?.text.includes("idempotency.short_")) {
        this.installation!.hasShortWay = false;
        throw new NoShortWay();
      }
      installations.delete(this.database);
      const hint = "run install() from idempotency-pg on this database";
      throw new IdempotencyError(`the SQL functions are missing or too old: ${hint}`, { cause: error });
    }
  }

  private answer<T>(pending: Promise<T>, statement?: Statement): Promise<T> {
    return within(this.timeoutMs + atLeastMs(statement?.wait), pending, () => {
      this.late = "statement";
      return new IdempotencyError(`the database did not answer within timeoutMs (${this.timeoutMs} ms)`);
    });
  }

  private timeOut(returned: boolean): Error {
    this.late = "work";
    const limit = `within timeoutMs (${this.timeoutMs} ms)`;
    return new TransactionMisuse(returned
      ? `the handler returned, but gave no complete response ${limit}: return a Response, or send one`
      : `the guarded work did not finish ${limit}. It is slow, or it waits for a second connection ` +
        "while the pool is empty: run every query on the db that it is given");
  }

  /** Without a key, the first write to meet a standby is the work's own. It may also have asked for READ ONLY itself. */
  private standbyError(error: unknown): Error | undefined {
    if (!isReadOnly(error) || this.gate.mayHaveSetReadOnly) return undefined;
    this.onStandby = true;
    return unavailable(error);
  }

  private fail(error: unknown): never {
    this.disconnected = isDisconnection(error);
    const swallowed = sqlstate(error) === "25P02";
    const cause = swallowed ? (this.gate.lastError ?? error) : error;
    const standby = this.standbyError(cause);
    if (standby) throw standby;
    if (!swallowed || isConflict(cause)) throw typedError(cause);
    throw new SwallowedError(
      `the guarded work caught a database error, so none of it can commit: ${messageOf(cause)}`,
      { cause },
    );
  }
}
