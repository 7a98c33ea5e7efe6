// Every statement of the guarded work passes a gate, which keeps it inside the key's transaction.
import { sqlstate, TransactionMisuse } from "../errors.ts";
import { apart } from "./context.ts";
import { releasesSessionLock, transactionEnd } from "./sql-effects.ts";

/** The second half passes over a set_config that plainly names another setting. */
const MAY_SET_ROLE = /\bset\s+(?:local\s+|session\s+)?"?role\b|\bset_config\s*\((?!\s*'\w*\.)/i;

export class Gate {
  /** Set once the work has broken a rule of the transaction, even if it caught the refusal. */
  misuse?: TransactionMisuse;
  /** The last error from PostgreSQL, apart from those that only say that an earlier one happened. */
  lastError?: unknown;
  /** Whether a statement may have changed the role. A wrong guess costs only round trips. */
  mayHaveSetRole = false;
  mayHaveSetReadOnly = false;
  private closed = false;

  /** For a statement on `db`. Returns the error with which to refuse it, if it must not be sent. */
  refusal(sql: string): TransactionMisuse | undefined {
    if (this.closed) {
      return new TransactionMisuse("the query was refused, because the guarded work has already returned or thrown");
    }
    this.mayHaveSetRole ||= MAY_SET_ROLE.test(sql);
    this.mayHaveSetReadOnly ||= /read[\s_]only/i.test(sql);
    const command = transactionEnd(sql);
    if (command) {
      this.misuse ??= new TransactionMisuse(
        `the guarded work sent its own ${command}, but only the guard may end the transaction; use a savepoint`,
      );
    }
    if (releasesSessionLock(sql)) {
      this.misuse ??= new TransactionMisuse(
        "the guarded work released an advisory lock, which would then be gone before the work commits: use pg_advisory_xact_lock",
      );
    }
    return this.misuse;
  }

  noteError(error: unknown): void {
    const code = sqlstate(error);
    if (code !== undefined && code !== "25P02") this.lastError = error;
  }

  async pass<T>(sql: string, send: () => PromiseLike<T>): Promise<T> {
    const refusal = this.refusal(sql);
    if (refusal) throw refusal;
    try {
      // On the key's own connection, a statement must not count as one on another.
      return await apart(send);
    } catch (error) {
      this.noteError(error);
      throw error;
    }
  }

  close(): void {
    this.closed = true;
  }
}
