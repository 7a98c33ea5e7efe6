// Where a database has the SQL functions. We call them by their full names, so that neither a
// tenant's search_path nor one that the guarded work sets can hide them.
import bytes from "bytes";
import type { Row } from "./connection.ts";
import { plain, type Statement } from "./statements.ts";

export interface Installation {
  /** Quoted. */
  schema: string;
  /** The setting "role" of the pool's connections, before any guarded work changes it. */
  role: string;
  hasShortWay: boolean;
  /** Of the connection that found it. */
  address: string | undefined;
  /** Without BEGIN, Citus commits on a worker at once, and a stricter isolation level would go unnoticed. */
  spendNeedsBegin: boolean;
  /** The most bytes that a stored response may have. */
  responseLimit: number;
  /** The texts of our statements with the schema, by those without. */
  texts: Map<string, string>;
}

/** Its schema is null if the database has neither edition. */
export const FIND_INSTALLATION = plain(`SELECT pg_catalog.current_setting('role') AS role,
  pg_catalog.current_setting('default_transaction_isolation') AS isolation, pg_catalog.current_setting('citus.version', true) AS citus,
  pg_catalog.current_setting('idempotency.max_response_size', true) AS size, coalesce(
    (SELECT extnamespace FROM pg_catalog.pg_extension WHERE extname = 'idempotency'),
    (SELECT typnamespace FROM pg_catalog.pg_type JOIN pg_catalog.pg_namespace ON nspowner = typowner
     WHERE nspname = 'idempotency' AND typname = 'idem_result' ORDER BY pg_type.oid LIMIT 1)
  )::regnamespace::text AS schema,
  (SELECT 'yes' FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace ON pg_namespace.oid = pronamespace
   WHERE nspname = 'idempotency' AND proname = 'short_begin' AND pg_catalog.has_schema_privilege(pronamespace, 'USAGE')
     AND pg_catalog.getdatabaseencoding() = 'UTF8' AND pg_catalog.current_setting('citus.version', true) IS NULL) AS short`);

export function installationOf({ schema, role, short, isolation, citus, size }: Row, address: string | undefined): Installation {
  return {
    schema: schema!,
    role: role!,
    hasShortWay: Boolean(short),
    address,
    spendNeedsBegin: Boolean(citus) || isolation !== "read committed",
    responseLimit: bytes.parse(size || "16MB") ?? Infinity,
    texts: new Map(),
  };
}

const CALL = /(?<![.\w])idem_\w+\(/g;

export function qualified(statement: Statement, installation: Installation | undefined): Statement {
  if (!installation) return statement;
  const { schema, texts } = installation;
  if (!texts.has(statement.text)) texts.set(statement.text, statement.text.replace(CALL, (call) => `${schema}.${call}`));
  return { text: texts.get(statement.text)!, values: statement.values, wait: statement.wait };
}

/** Its row has the role that was in force. The subquery is what orders the two calls. */
export function setRole(role: string): Statement {
  return {
    text: `SELECT previous, pg_catalog.set_config('role', $1::text, true) AS role
      FROM (SELECT pg_catalog.current_setting('role') AS previous OFFSET 0) AS before`,
    values: [role],
  };
}
