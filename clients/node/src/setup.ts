// Preparing a database, for migrations and tests.
import { type Database, plain, type Row } from "./database/connection.ts";
import { apart } from "./database/context.ts";
import { transact } from "./database/transaction.ts";
import { type Source, toDatabase } from "./drivers/pg.ts";
import { warn } from "./options.ts";
import { PORTABLE_SQL, PORTABLE_VERSION } from "./portable.generated.ts";

/**
 * A row for a portable edition that still has its functions, and is no extension of pg_tle. The version is read
 * and not called for, since a granted role may not call that function and a superuser must not.
 */
const INSTALLED = `SELECT version, proowner AS installer, typnamespace::regnamespace::text AS schema,
    pg_catalog.string_to_array(version, '.')::integer[] >= '{${PORTABLE_VERSION.replaceAll(".", ",")}}' AS current
  FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace ON pg_namespace.oid = pronamespace
    JOIN pg_catalog.pg_type ON typowner = proowner AND typname = 'idem_result',
    substring(coalesce(pg_catalog.pg_get_function_sqlbody(pg_proc.oid), prosrc) FROM '''([0-9]+[.][0-9]+[.][0-9]+)''') AS version
  WHERE nspname = 'idempotency' AND proname = 'portable_version'
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'idempotency')
  ORDER BY pg_type.oid LIMIT 1`;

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
  const database = toDatabase(source);
  await runAlone(database, installScript(schema));
  const { version } = (await runAlone(database, `SELECT version FROM (${INSTALLED}) AS installed WHERE NOT current`)) ?? {};
  if (version) {
    warn(`the database keeps version ${version} of the SQL functions, because only the role that installed them can ` +
      `upgrade them to ${PORTABLE_VERSION}: call install() as that role`);
  }
}

/** Without a time limit, and also in a transaction of the caller's. */
function runAlone(database: Database<unknown>, text: string): Promise<Row | undefined> {
  return apart(async () => {
    const connection = await database.connect();
    try {
      return await connection.run(plain(text));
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
      installed record;
    BEGIN
      -- The script's own lock, so that of two callers the second sees what the first has done.
      PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('idempotency'), -1);
      IF EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'idempotency') THEN RETURN; END IF;

      SELECT * INTO installed FROM (${INSTALLED}) AS installed;
      IF FOUND THEN
        IF installed.current OR NOT pg_catalog.pg_has_role(installed.installer, 'MEMBER') THEN RETURN; END IF;
        PERFORM pg_catalog.set_config('search_path', installed.schema, true);
      ELSIF wanted <> '' THEN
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
