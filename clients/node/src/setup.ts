// Preparing a database, for migrations and tests.
import { plain } from "./database/connection.ts";
import { apart } from "./database/context.ts";
import { transact } from "./database/transaction.ts";
import { type Source, toDatabase } from "./drivers/pg.ts";
import { PORTABLE_SQL, PORTABLE_VERSION } from "./portable.generated.ts";

export interface InstallOptions {
  /** The schema that gets the functions in a first installation. It is created if need be. By default, the current schema. */
  schema?: string;
}

/**
 * Installs or upgrades the portable edition. It does nothing if the database has the extension, this
 * version or a newer one. It may be given the transaction of a Knex or Kysely migration.
 * @example
 * await install(pool, { schema: "public" });
 */
export async function install(source: Source<unknown>, { schema }: InstallOptions = {}): Promise<void> {
  if (schema !== undefined && (typeof schema !== "string" || !/^[^\0]+$/.test(schema) || Buffer.byteLength(schema) > 63)) {
    throw new TypeError("schema must be a name of 1 to 63 bytes");
  }
  await apart(async () => {
    const connection = await toDatabase(source).connect();
    try {
      await connection.run(plain(installScript(schema)));
    } finally {
      connection.release(false);
    }
  });
}

/** A DO block takes no parameters, so the schema's name goes in as hex digits. */
function installScript(schema = ""): string {
  return `DO $unless_installed$
    DECLARE
      wanted text := pg_catalog.convert_from(pg_catalog.decode('${Buffer.from(schema).toString("hex")}', 'hex'), 'UTF8');
      caller_path text := pg_catalog.current_setting('search_path');
      installed text;
    BEGIN
      -- The script's own lock, so that of two callers the second sees what the first has done.
      PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('idempotency'), -1);
      IF EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'idempotency') THEN RETURN; END IF;

      -- Read and not called, since a granted role may not call it and a superuser must not.
      SELECT substring(coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), prosrc) FROM '[0-9]+[.][0-9]+[.][0-9]+') INTO installed
      FROM pg_catalog.pg_proc AS p JOIN pg_catalog.pg_namespace AS n ON n.oid = pronamespace
      WHERE nspname = 'idempotency' AND proname = 'portable_version';
      IF pg_catalog.string_to_array(installed, '.')::integer[] >= '{${PORTABLE_VERSION.replaceAll(".", ",")}}' THEN RETURN; END IF;

      IF installed IS NULL AND wanted <> '' THEN
        IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = wanted) THEN
          EXECUTE pg_catalog.format('CREATE SCHEMA %I', wanted);
          -- As for "public". It is the grant on the schema idempotency that opens the keys.
          IF wanted <> 'idempotency' THEN EXECUTE pg_catalog.format('GRANT USAGE ON SCHEMA %I TO PUBLIC', wanted); END IF;
        END IF;
        PERFORM pg_catalog.set_config('search_path', pg_catalog.quote_ident(wanted), true);
      END IF;
      EXECUTE $portable_script$${PORTABLE_SQL}$portable_script$;
      PERFORM pg_catalog.set_config('search_path', caller_path, true);
    END $unless_installed$`;
}

/**
 * For tests: deletes every key. It needs the role that owns the database or installed the keys.
 * @example
 * beforeEach(() => forgetKeys(pool));
 */
export async function forgetKeys(source: Source<unknown>): Promise<void> {
  await transact(toDatabase(source), {}, (transaction) => transaction.alone(plain("DELETE FROM idempotency.keys")));
}
