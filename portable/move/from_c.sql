-- Moves a database from the C edition of idempotency to the portable edition @version@, with its keys
-- and grants. A superuser runs it, and the database's owner gets the edition. It also frees the
-- portable edition from pg_tle, and there the extension's owner runs it.
DO $move$
DECLARE
    caller_path text := pg_catalog.current_setting('search_path');
    caller_role text := pg_catalog.current_setting('role');
    api_schema pg_catalog.regnamespace;
    version text;
    heir pg_catalog.regrole;
    commands text[];
    command text;
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
SELECT extnamespace, extversion INTO api_schema, version FROM pg_extension WHERE extname = 'idempotency';
IF NOT FOUND THEN
    RAISE 'this database does not have the extension idempotency'
        USING ERRCODE = 'object_not_in_prerequisite_state';
END IF;

-- This waits for the transactions that have a key.
LOCK idempotency.key_store;

-- @steps move/helpers.sql

PERFORM pg_temp.empty_extension();
DROP EXTENSION idempotency;

IF to_regprocedure('idempotency.portable_version()') IS NULL THEN
    -- Each grant is made anew by the heir, so that a role that is no superuser can restore a dump.
    heir := (SELECT datdba FROM pg_database WHERE datname = current_database());
    commands := ARRAY(SELECT grants.command FROM pg_temp.shared_grants(api_schema) AS grants
                      WHERE grantee <> 'pg_database_owner');
    CALL pg_temp.hand_over(api_schema, heir);
    FOREACH command IN ARRAY commands LOOP EXECUTE command; END LOOP;

    -- The rest is an upgrade.
    EXECUTE 'CREATE FUNCTION idempotency.portable_version() RETURNS text RETURN ' || quote_literal(version);
    EXECUTE concat('ALTER FUNCTION idempotency.portable_version() OWNER TO ', heir);
END IF;

DROP ROUTINE pg_temp.shared_objects, pg_temp.shared_grants, pg_temp.hand_over, pg_temp.empty_extension;
IF heir IS NOT NULL THEN PERFORM set_config('role', pg_get_userbyid(heir), true); END IF;
PERFORM set_config('search_path', '', true);

-- @steps install.sql

PERFORM set_config('role', caller_role, true);
IF to_regprocedure(api_schema || '.idempotency_planner_support(internal)') IS NOT NULL THEN
    EXECUTE concat('DROP FUNCTION ', api_schema, '.idempotency_planner_support(internal)');
END IF;
PERFORM set_config('search_path', caller_path, true);
END $move$;
