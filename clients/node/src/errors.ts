// The errors that the package throws, and how to read a SQLSTATE from any driver's error.

// Each name is spelt out, because a minifier renames classes.

/**
 * The class that all the others extend.
 * @example
 * if (error instanceof IdempotencyError) log.warn(error.name);
 */
export class IdempotencyError extends Error {
  override name = "IdempotencyError";
}

/**
 * The key was used for another request.
 * @example
 * if (error instanceof KeyReused) await message.deadLetter();
 */
export class KeyReused extends IdempotencyError {
  override name = "KeyReused";
}

/**
 * A key, scope, request, checkpoint or result cannot be stored. The same call will fail again.
 * @example
 * if (error instanceof InvalidInput) await message.deadLetter();
 */
export class InvalidInput extends IdempotencyError {
  override name = "InvalidInput";
}

/**
 * Another attempt holds the key. Try again later.
 * @example
 * if (error instanceof InProgress) await message.retryLater();
 */
export class InProgress extends IdempotencyError {
  override name = "InProgress";
}

/**
 * An earlier attempt spent the key, and ended without a result. The work is not repeated.
 * @example
 * if (error instanceof Interrupted) await message.deadLetter();
 */
export class Interrupted extends IdempotencyError {
  override name = "Interrupted";
}

/**
 * The lease ran out and another attempt took the key over. This one must stop.
 * @example
 * if (error instanceof LeaseLost) return;
 */
export class LeaseLost extends IdempotencyError {
  override name = "LeaseLost";
}

/**
 * A serialization failure or a deadlock rolled the transaction back. Try again.
 * @example
 * if (error instanceof TransactionConflict) await message.retryLater();
 */
export class TransactionConflict extends IdempotencyError {
  override name = "TransactionConflict";
}

/**
 * The database cannot be reached, or no connection became free in time. Nothing was done.
 * @example
 * if (error instanceof DatabaseUnavailable) await message.retryLater();
 */
export class DatabaseUnavailable extends IdempotencyError {
  override name = "DatabaseUnavailable";
}

/**
 * The guarded work broke a rule of its transaction, which the message names.
 * @example
 * if (error instanceof TransactionMisuse) log.error(error.message);
 */
export class TransactionMisuse extends IdempotencyError {
  override name = "TransactionMisuse";
}

/** The guarded work caught a database error, after which its transaction can only roll back. */
export class SwallowedError extends TransactionMisuse {}

interface DriverError {
  code?: unknown;
  severity?: unknown;
  originalCode?: string;
  meta?: { code?: unknown; driverAdapterError?: unknown };
  clientVersion?: string;
  message?: string;
  cause?: unknown;
}

export function sqlstate(error: unknown, depth = 0): string | undefined {
  if (typeof error !== "object" || error === null || depth > 8) return undefined;
  const { code, severity, originalCode, meta, cause, clientVersion, message } = error as DriverError;
  // Many errors have a code. Only those from PostgreSQL have a severity too.
  if (typeof code === "string" && severity !== undefined) return code;
  // Drizzle and Prisma wrap the driver's error.
  const wrapped = originalCode ?? sqlstate(meta?.driverAdapterError ?? cause, depth + 1);
  if (wrapped !== undefined || clientVersion === undefined) return wrapped;
  // Prisma's Rust engine has it in meta for a raw query. For a model's query it has a code of its own, or only a message.
  if (typeof meta?.code === "string" && /^\w{5}$/.test(meta.code)) return meta.code;
  return code === "P2034" ? "40001" : /PostgresError \{ code: "(\w{5})"/.exec(message ?? "")?.[1];
}

/** A standby refuses a write, and before that a serializable transaction. */
export function isReadOnly(error: unknown): boolean {
  const code = sqlstate(error);
  if (code !== "0A000") return code === "25006";
  // The routine's name is the same in every language, but Prisma passes on only the message.
  const { routine = "" } = error as { routine?: string };
  return /^(?:call_enum_check_hook|GetSerializableTransactionSnapshot)$/.test(routine) ||
    messageOf(error).includes("hot standby");
}

export function isConflict(error: unknown): boolean {
  const code = sqlstate(error);
  return code === "40001" || code === "40P01";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Turns the error of one of our own statements into a typed one, where there is a class for it. */
export function typedError(cause: unknown): unknown {
  switch (sqlstate(cause)) {
    case "ID001":
      return new KeyReused("the key was used for another request", { cause });
    case "ID002":
      return new InProgress("the key is leased, or its lease was abandoned or interrupted", { cause });
    case "ID003":
      return new LeaseLost("this attempt no longer owns the key", { cause });
    case "40001":
    case "40P01":
      return new TransactionConflict("a serialization failure or a deadlock ended the transaction", { cause });
    // A NUL in text or in JSON, a bad argument, an unpaired surrogate in JSON, and a limit.
    case "22021":
    case "22P05":
    case "22023":
    case "22P02":
    case "54000":
      return new InvalidInput(messageOf(cause), { cause });
    default:
      return cause;
  }
}
