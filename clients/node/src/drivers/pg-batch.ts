// Sends our own statements through node-postgres in one round trip, and prepares them where that is safe.
import { createHash } from "node:crypto";
import type pg from "pg";
import { inTurn, plain, type Row, type RowsOf, type Statement, together } from "../database/connection.ts";
import { sqlstate } from "../errors.ts";

type Client = pg.ClientBase & { pipeline?: boolean; processID?: number };

interface Parsed {
  name: string;
  columns: string[];
}

/** The statements that each connection has prepared, by their text, or false if it must not. */
const prepared = new WeakMap<Client, Map<string, Parsed> | false>();

const NO_SUCH_STATEMENT = "26000";

/** `first` says that no transaction is open, so that the statements can be sent again. */
export async function send(client: Client, statements: Statement[], first = false): Promise<Row | undefined> {
  // A client in pipeline mode refuses a Batch but needs none, and pg-native has no protocol to write to.
  const native = !("connection" in client);
  const rowsOf: RowsOf = async ({ text, values }) => (await client.query<Row>(text, native ? values.map(asText) : values)).rows;
  if (client.pipeline) return together(statements, rowsOf);
  if (native) return inTurn(statements, rowsOf);

  const names = prepared.get(client);
  if (names === undefined && first) {
    // A pooler, which may not keep a prepared statement, announces a process id of its own making.
    const rows = await sendBatch(client, [...statements, plain("SELECT pg_catalog.pg_backend_pid() AS pid")]);
    prepared.set(client, Number(rows.pop()!.pid) === client.processID && new Map());
    return rows[0];
  }
  try {
    return (await sendBatch(client, statements, names || undefined))[0];
  } catch (error) {
    if (!names || sqlstate(error) !== NO_SUCH_STATEMENT) throw error;
    // The application discards prepared statements.
    prepared.set(client, false);
    if (!first) throw error;
    return send(client, [plain("ROLLBACK"), ...statements]);
  }
}

/** pg-native sends each value as a C string, which would end at a NUL. */
function asText(value: string | Buffer | null): string | null {
  return Buffer.isBuffer(value) ? `\\x${value.toString("hex")}` : value;
}

/** Statements with one Sync. PostgreSQL skips those after an error. */
function sendBatch(client: Client, statements: Statement[], names?: Map<string, Parsed>): Promise<Row[]> {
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
  return new Promise((resolve, reject) => void client.query({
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
    handleError(error: Error) {
      this.callback(error);
    },
    handleReadyForQuery() {
      statements.forEach(({ text }, i) => names?.set(text, sent[i]!));
      this.callback(null);
    },
  }));
}
