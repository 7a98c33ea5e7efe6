\echo Use "ALTER EXTENSION idempotency UPDATE TO '0.3.0'" to load this file. \quit

-- This runs as a superuser for whoever owns the extension, under the rules of the install script.
SET LOCAL search_path = pg_catalog, pg_temp;

-- An overload would take some of the calls, or make them ambiguous.
DO $$
DECLARE
    namesake regprocedure := (
        SELECT min(pg_proc.oid) FROM pg_proc JOIN pg_extension ON extnamespace = pronamespace
        WHERE extname = 'idempotency' AND proname = 'idem_insert');
BEGIN
    IF namesake IS NOT NULL THEN
        RAISE EXCEPTION 'function % has a name that extension "idempotency" needs', namesake
            USING ERRCODE = 'duplicate_function',
                  HINT = 'Rename that function, and update the extension again.';
    END IF;
END $$;

CREATE FUNCTION @extschema@.idem_insert(
    key text, target regclass, request jsonb, scope text = '', ttl interval = NULL,
    wait interval = NULL, issued_at timestamptz = NULL, response_columns text[] = NULL)
RETURNS @extschema@.idem_result
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

COMMENT ON FUNCTION @extschema@.idem_insert IS
    'insert the request''s rows at most once for a key, and store or replay them';

-- The superuser's default privileges must open nothing. The older objects keep their grants.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', pg_proc.oid::regprocedure, grantee::regrole)
        FROM pg_proc JOIN pg_extension ON extnamespace = pronamespace, aclexplode(proacl)
        WHERE extname = 'idempotency' AND grantee NOT IN (0, proowner) AND proname = 'idem_insert'
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- It checks for USAGE on the schema idempotency itself.
GRANT EXECUTE ON FUNCTION @extschema@.idem_insert TO PUBLIC;
