// Preparing a database, for migrations and tests.
import { plain } from "./database/statements.ts";
import { apart } from "./database/context.ts";
import { transact } from "./database/transaction.ts";
import { type Source, toDatabase } from "./drivers/pg.ts";
import { INSTALLER } from "./installer.generated.ts";
import { warn } from "./options.ts";

export interface InstallOptions {
  /** The schema that gets the functions in a first installation. It is created if need be. By default, the last one of search_path. */
  schema?: string;
}

/**
 * Installs the C extension if the role may, and otherwise the portable edition, or upgrades that. It does
 * nothing if this version or a newer one is there. It may be given the transaction of a Knex or Kysely migration.
 * @example
 * await install(pool, { schema: "public" });
 */
export async function install(source: Source<unknown>, { schema }: InstallOptions = {}): Promise<void> {
  if (schema !== undefined && (typeof schema !== "string" || !/^[^\0]+$/.test(schema) || Buffer.byteLength(schema) > 63)) {
    throw new TypeError("schema must be a name of 1 to 63 bytes");
  }
  // A DO block takes no parameters, so the schema's name goes in as hex digits.
  const script = INSTALLER.replace("decode('', 'hex')", `decode('${Buffer.from(schema ?? "").toString("hex")}', 'hex')`);
  // Without a time limit, and also in a transaction of the caller's.
  await apart(async () => {
    const connection = await toDatabase(source).connect();
    connection.onWarning?.(warn);
    await connection.run(plain(script)).finally(() => connection.release(false));
  });
}

/**
 * For tests: deletes every key. It needs the role that owns the database or installed the keys.
 * @example
 * beforeEach(() => forgetKeys(pool));
 */
export async function forgetKeys(source: Source<unknown>): Promise<void> {
  await transact(toDatabase(source), {}, (transaction) => transaction.alone(plain("DELETE FROM idempotency.keys")));
}
