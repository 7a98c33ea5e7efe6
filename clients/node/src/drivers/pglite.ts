// PGlite, which is PostgreSQL inside the process, with a single connection.
import type { PGliteInterface, Transaction } from "@electric-sql/pglite";
import { type Database, heldControl, hold, type Row } from "../database/connection.ts";
import type { Statement } from "../database/statements.ts";
import type { Gate } from "../database/gate.ts";

/**
 * Hands the guarded work a `tx` like that of `pglite.transaction`. Requests take turns, and a query
 * on `pglite` itself waits until the guarded work has ended.
 * @example
 * const database = fromPGlite(new PGlite());
 * await install(database);
 */
export function fromPGlite(pglite: Pick<PGliteInterface, "transaction">): Database<Transaction> {
  if (typeof pglite?.transaction !== "function") throw new TypeError("expected a PGlite, not a transaction");
  return {
    async connect() {
      const held = await hold<Transaction>((body) => pglite.transaction(body));
      const run = async ({ text, values }: Statement): Promise<Row | undefined> => (await held.value.query<Row>(text, values)).rows[0];
      return { ...heldControl(held, run), expose: (gate) => gated(held.value, gate) };
    },
  };
}

function gated(tx: Transaction, gate: Gate): Transaction {
  return Object.assign(Object.create(tx) as Transaction, {
    query: (text, ...rest) => gate.pass(text, () => tx.query(text, ...rest)),
    exec: (text, ...rest) => gate.pass(text, () => tx.exec(text, ...rest)),
    sql: (strings, ...values: unknown[]) => gate.pass(strings.join(" $0 "), () => tx.sql(strings, ...values)),
    rollback: () => gate.pass("ROLLBACK", () => tx.rollback()),
  } satisfies Partial<Transaction>);
}
