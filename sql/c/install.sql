-- What CREATE EXTENSION makes. A program may rely on every line of this output.
\pset tuples_only on
\pset format unaligned
CREATE EXTENSION idempotency;

SELECT format(E'%s(%s)\n    -> %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
FROM pg_proc WHERE proname LIKE 'idem\_%' ORDER BY proname;
SELECT DISTINCT provolatile, proparallel, proisstrict, prosecdef,
       obj_description(oid, 'pg_proc') IS NOT NULL
FROM pg_proc WHERE proname LIKE 'idem\_%';
SELECT attrelid::regclass, attname, atttypid::regtype FROM pg_attribute
WHERE attrelid IN ('idem_result'::regclass, 'idempotency.keys'::regclass)
ORDER BY attrelid::regclass::text COLLATE "C", attnum;

-- This connection follows the extension through a drop, into other schemas and through a rollback.
SELECT idem_once('k'), idem_once('k');
DROP EXTENSION idempotency;
SELECT to_regnamespace('idempotency') IS NULL;

CREATE SCHEMA "Other Place";
CREATE EXTENSION idempotency WITH SCHEMA "Other Place";
SELECT "Other Place".idem_once('k'), ("Other Place".idem_begin('k')).outcome;
BEGIN;
DROP EXTENSION idempotency;
CREATE EXTENSION idempotency;
SELECT idem_once('k', '"another request"');
ROLLBACK;
SELECT "Other Place".idem_once('k');
DROP SCHEMA "Other Place" CASCADE;

CREATE SCHEMA idempotency;
CREATE EXTENSION idempotency WITH SCHEMA idempotency;
SELECT idempotency.idem_once('k'), (idempotency.idem_begin('k')).outcome;
DROP EXTENSION idempotency;
DROP SCHEMA idempotency;

-- Installing takes CREATE on the database. t/c/060_trusted_install.pl has the roles that may.
CREATE ROLE regress_idem_installer;
\set VERBOSITY sqlstate
SET ROLE regress_idem_installer;
CREATE EXTENSION idempotency;
RESET ROLE;
\set VERBOSITY default

-- A function of the same name would take some of the calls.
CREATE FUNCTION idem_begin(key text) RETURNS boolean LANGUAGE sql RETURN true;
\set SHOW_CONTEXT never
CREATE EXTENSION idempotency;
DROP FUNCTION idem_begin;

-- Default privileges open nothing.
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO regress_idem_installer, PUBLIC;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO regress_idem_installer;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO regress_idem_installer;
CREATE EXTENSION idempotency;
SELECT has_table_privilege(role, 'idempotency.key_store', 'SELECT, INSERT, UPDATE, DELETE, TRIGGER'),
       has_table_privilege(role, 'idempotency.keys', 'SELECT, INSERT, UPDATE, DELETE, TRIGGER'),
       has_function_privilege(role, 'idem_purge(bigint)', 'EXECUTE'),
       has_function_privilege(role, 'idem_redact'::regproc, 'EXECUTE'),
       has_schema_privilege(role, 'idempotency', 'USAGE, CREATE')
FROM CAST('regress_idem_installer' AS name) AS role;
ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM PUBLIC;
DROP OWNED BY regress_idem_installer;
DROP ROLE regress_idem_installer;

-- A table or a type that was tampered with is refused, not misread.
BEGIN;
ALTER TABLE idempotency.key_store ADD note text;
SELECT idem_once('k');
ROLLBACK;
BEGIN;
ALTER TABLE idempotency.key_store DROP CONSTRAINT key_store_pkey;
SELECT idem_once('k');
ROLLBACK;
BEGIN;
ALTER TABLE idempotency.key_store SET UNLOGGED;
SELECT idem_once('k');
ROLLBACK;
BEGIN;
ALTER TYPE idem_result ALTER ATTRIBUTE attempt TYPE text;
SELECT idem_lookup('k');
ROLLBACK;
SELECT idem_once('k');

-- On a standby, replay can give a row's place to another key while a lookup holds the old index
-- entry. Changing a key behind the index's back leaves the same picture.
BEGIN;
UPDATE pg_index SET indislive = false WHERE indexrelid = 'idempotency.key_store_pkey'::regclass;
ALTER TABLE idempotency.key_store SET (fillfactor = 99);
UPDATE idempotency.key_store SET key = 'other';
UPDATE pg_index SET indislive = true WHERE indexrelid = 'idempotency.key_store_pkey'::regclass;
ALTER TABLE idempotency.key_store RESET (fillfactor);
SELECT outcome FROM idem_lookup('k');
ROLLBACK;

DROP EXTENSION idempotency;
