// Sends our own statements through node-postgres in one round trip, and prepares them where that is safe.
import { createHash } from "node:crypto";
import type pg from "pg";
import { inTurn, type Row, type RowsOf, together } from "../database/connection.ts";
import { plain, type Statement } from "../database/statements.ts";
import { sqlstate } from "../errors.ts";
import type { Call } from "./pg-call.ts";
import { wrap } from "./wrap.ts";

type Client = pg.ClientBase & { pipeline?: boolean; processID?: number };

/** Calls a client's method `query`. */
export type Query = (args: unknown[]) => Promise<pg.QueryResult<Row>>;

type Answerable = { callback(error: Error | null): void };

interface Parsed {
  name: string;
  columns: string[];
}

/** The statements that each connection has prepared, by their text, or false if it must not. */
const prepared = new WeakMap<Client, Map<string, Parsed> | false>();

const NO_SUCH_STATEMENT = "26000";

/** `first` says that no transaction is open, so that the statements can be sent again. */
export async function send(client: Client, statements: Statement[], first = false): Promise<Row | undefined> {
  const query: Query = (args) => (client.query as (...args: unknown[]) => ReturnType<Query>)(...args);
  if (client.pipeline || !("connection" in client)) return sendUnprepared(client, statements, query);

  const names = prepared.get(client);
  if (names === undefined && first) {
    // A pooler, which may not keep a prepared statement, announces a process id of its own making.
    const rows = await sendBatch(query, [...statements, plain("SELECT pg_catalog.pg_backend_pid() AS pid")]);
    prepared.set(client, Number(rows.pop()!.pid) === client.processID && new Map());
    return rows[0];
  }
  try {
    return (await sendBatch(query, statements, names || undefined))[0];
  } catch (error) {
    if (!names || sqlstate(error) !== NO_SUCH_STATEMENT) throw error;
    // The application discards prepared statements.
    prepared.set(client, false);
    if (!first) throw error;
    return send(client, [plain("ROLLBACK"), ...statements]);
  }
}

/** In the application's transaction, which a prepared statement that it has discarded must not fail. */
export async function sendUnprepared(client: Client, statements: Statement[], query: Query): Promise<Row | undefined> {
  // A client in pipeline mode refuses a Batch but needs none, and pg-native has no protocol to write to.
  const native = !("connection" in client);
  const rowsOf: RowsOf = async ({ text, values }) => (await query([text, native ? values.map(asText) : values])).rows;
  if (client.pipeline) return together(statements, rowsOf);
  return native ? inTurn(statements, rowsOf) : (await sendBatch(query, statements))[0];
}

type Addition = { last: Statement; value?: string; sent?: boolean };

/** By a query's values, which pass through the library and its tracers as they are. */
const additions = new WeakMap<object, Addition>();

type Handler = (...args: unknown[]) => void;

function submitWithAddition(submit: (args: unknown[]) => unknown, args: unknown[], query: object): unknown {
  const addition = additions.get((query as { values: object }).values);
  if (!addition) return submit(args);
  const connection = args[0] as pg.Connection;
  const { handleCommandComplete } = query as { handleCommandComplete: Handler };
  addition.sent = true;
  Object.assign(query, {
    requiresPreparation: () => true,
    handleCommandComplete(...args: unknown[]) {
      handleCommandComplete.apply(query, args);
      const handleDataRow = ({ fields }: { fields: (string | null)[] }): unknown => (addition.value = fields[0] ?? undefined);
      Object.assign(query, { handleDataRow, handleCommandComplete() {} });
    },
  });
  return submit([Object.assign(Object.create(connection) as object, {
    execute(portal: pg.ExecuteConfig) {
      connection.execute(portal, true);
      connection.parse({ name: "", text: addition.last.text, types: [] }, true);
      connection.bind({ values: addition.last.values }, true);
      connection.execute({}, true);
    },
  })]);
}

/**
 * Sends the application's query, and `last` before the same Sync, so that PostgreSQL commits both or
 * neither. Returns the query's result, whether `last` was sent, and its one value.
 */
export async function sendAfter(client: Client, query: Query, call: Call, last: Statement): Promise<Addition & { result: unknown }> {
  wrap((client.constructor as unknown as typeof pg).Query.prototype, "submit", submitWithAddition);
  const [given] = call.args;
  const values = [...call.values];
  additions.set(values, { last });
  const result = await query([typeof given === "string" ? given : { ...given as object, text: call.text, values }, values]);
  return Object.assign(additions.get(values)!, { result });
}

/** pg-native sends each value as a C string, which would end at a NUL. */
function asText(value: string | Buffer | null): string | null {
  return Buffer.isBuffer(value) ? `\\x${value.toString("hex")}` : value;
}

/** Statements with one Sync. PostgreSQL skips those after an error. */
function sendBatch(query: Query, statements: Statement[], names?: Map<string, Parsed>): Promise<Row[]> {
  const rows: Row[] = [];
  const sent: Parsed[] = [];
  let completed = 0;

  function parse(connection: pg.Connection, text: string): Parsed {
    let name = "";
    if (names) {
      name = `idempotency_${createHash("sha256").update(text).digest("hex").slice(0, 16)}`;
      // A batch that failed may have left it behind.
      connection.close({ type: "S", name }, true);
    }
    connection.parse({ name, text, types: [] }, true);
    return { name, columns: [] };
  }

  // Not a class, because a tracer may copy the query with {...query}. It also reads `text` and wraps `callback`.
  return new Promise((resolve, reject) => void query([{
    text: statements.map(({ text }) => text).join("; "),
    callback: (error: Error | null) => (error ? reject(error) : resolve(rows)),
    submit(connection: pg.Connection) {
      connection.stream.cork?.();
      for (const { text, values } of statements) {
        const known = names?.get(text);
        const parsed = known ?? parse(connection, text);
        sent.push(parsed);
        connection.bind({ statement: parsed.name, values }, true);
        if (!known) connection.describe({ type: "P" }, true);
        connection.execute({}, true);
      }
      connection.sync();
      connection.stream.uncork?.();
    },
    handleRowDescription({ fields }: { fields: { name: string }[] }) {
      sent[completed]!.columns = fields.map(({ name }) => name);
    },
    handleDataRow({ fields }: { fields: (string | null)[] }) {
      const row: Row = {};
      sent[completed]!.columns.forEach((name, i) => (row[name] = fields[i] ?? null));
      rows.push(row);
    },
    handleCommandComplete() {
      completed++;
    },
    handleError(this: Answerable, error: Error) {
      this.callback(error);
    },
    handleReadyForQuery(this: Answerable) {
      statements.forEach(({ text }, i) => names?.set(text, sent[i]!));
      this.callback(null);
    },
  }]));
}
