// The hook at the commit, apart from any driver. Each driver shows the application's commits to the
// watcher of the running code, which spends the key in them or refuses their writes.
import { plain, type Statement } from "./statements.ts";

/** A transaction of the application's that is about to commit. Each statement given to it has the one column `wrote`. */
export interface Commit {
  /** The server and the database, as the connection spells them. */
  address: string | undefined;
  /** The application's statement. */
  sql: string;
  /** Runs a statement in the open transaction. A statement without BEGIN has none. */
  ask?: (statement: Statement) => Promise<string | undefined>;
  /** Commits, unless `last` fails. */
  send: (last?: Statement) => Promise<string | undefined>;
}

export interface Watcher {
  /** Once false, the drivers leave every statement alone. */
  readonly watching: boolean;
  /** Whether it also wants the commit of a transaction that its code has used, if other code sends that. */
  readonly followsTransactions: boolean;
  /** Whether a statement that would commit by itself must be put between BEGIN and COMMIT. */
  needsBegin(address: string | undefined): boolean;
  /** If it fails, the driver rolls back and gives the error to the application. */
  commit(commit: Commit): Promise<void>;
  /** Comes before a statement that cannot be followed to its commit. If it fails, that is not sent. */
  inDoubt(sql: string): Promise<void> | void;
}

export const HAS_WRITTEN = "pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL";

/** Gives the isolation level of a transaction that has written, and otherwise null. */
export const LEVEL_OF_WRITER = plain(
  `SELECT CASE WHEN ${HAS_WRITTEN} THEN pg_catalog.current_setting('transaction_isolation') END AS wrote`,
);
