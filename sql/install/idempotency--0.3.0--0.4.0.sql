\echo Use "ALTER EXTENSION idempotency UPDATE TO '0.4.0'" to load this file. \quit

-- This runs as a superuser for whoever owns the extension, under the rules of the install script.
SET LOCAL search_path = pg_catalog, pg_temp;

-- An overload would take some of the calls, or make them ambiguous.
DO $$
DECLARE
    namesake regprocedure := (
        SELECT min(pg_proc.oid) FROM pg_proc JOIN pg_extension ON extnamespace = pronamespace
        WHERE extname = 'idempotency' AND proname IN ('idem_spend', 'idem_forget', 'idem_extend', 'idem_try'));
BEGIN
    IF namesake IS NOT NULL THEN
        RAISE EXCEPTION 'function % has a name that extension "idempotency" needs', namesake
            USING ERRCODE = 'duplicate_function',
                  HINT = 'Rename that function, and update the extension again.';
    END IF;
END $$;

CREATE FUNCTION @extschema@.idem_spend(key text, scope text = '', token uuid = NULL, force boolean = false)
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_forget(key text, scope text = '', token uuid = NULL)
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_extend(key text, ttl interval, scope text = '', token uuid = NULL)
RETURNS interval
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

-- The planner calls this, to refuse idem_once and idem_try where a plan could lose their work.
CREATE FUNCTION @extschema@.idempotency_planner_support(internal) RETURNS internal
AS 'MODULE_PATHNAME_planner' LANGUAGE C STRICT;

CREATE FUNCTION @extschema@.idem_try(
    key text, request jsonb = NULL, scope text = '', ttl interval = NULL,
    issued_at timestamptz = NULL)
RETURNS text
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE
COST 1000 SUPPORT @extschema@.idempotency_planner_support;

-- It is found through the extension, since its name may have passed to another function.
DO $$
BEGIN
    EXECUTE (
        SELECT format('ALTER FUNCTION %s COST 1000 SUPPORT %s.idempotency_planner_support',
                      pg_proc.oid::regprocedure, extnamespace::regnamespace)
        FROM pg_extension JOIN pg_depend ON (refclassid, refobjid) = (pg_extension.tableoid, pg_extension.oid)
        JOIN pg_proc ON (classid, objid) = (pg_proc.tableoid, pg_proc.oid)
        WHERE extname = 'idempotency' AND deptype = 'e' AND prosrc = 'idem_once');
END $$;

COMMENT ON FUNCTION @extschema@.idem_try IS
    'take a key as idem_once does, and answer new, replay or mismatch';
COMMENT ON FUNCTION @extschema@.idem_spend IS
    'mark a leased key as spent if this transaction has written, so that it never runs again';
COMMENT ON FUNCTION @extschema@.idem_forget IS
    'delete a lease that is not spent and has no checkpoint';
COMMENT ON FUNCTION @extschema@.idem_extend IS
    'raise the ttl of a leased key';

-- The view and its table are found through the extension, since their names may have passed to others.
DO $$
DECLARE
    extension pg_extension := (SELECT pg_extension FROM pg_extension WHERE extname = 'idempotency');
    key_view regclass := (
        SELECT objid FROM pg_depend JOIN pg_class ON (classid, objid) = (pg_class.tableoid, pg_class.oid)
        WHERE (refclassid, refobjid, deptype) = ('pg_extension'::regclass, extension.oid, 'e')
          AND (relkind, relname) = ('v', 'keys'));
BEGIN
    EXECUTE format($view$
CREATE OR REPLACE VIEW %s AS
SELECT scope, key,
       CASE WHEN lease_expires_at IS NULL THEN 'completed'
            WHEN length(token_hash) >= 32 AND lease_expires_at > clock_timestamp() THEN 'in_progress'
            WHEN position('s' IN substr(token_hash, (length(token_hash) & 32) + 1)) > 0 THEN 'interrupted'
            ELSE 'abandoned'
       END AS status,
       response, response_status, response_body, created_at, expires_at,
       coalesce(attempt, 1) AS attempt, lease_expires_at, checkpoint
FROM %s
WHERE expires_at IS NULL OR expires_at > clock_timestamp() $view$, key_view, extension.extconfig[1]::regclass);
END $$;

-- The superuser's default privileges must open nothing. The older objects keep their grants.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', pg_proc.oid::regprocedure, grantee::regrole)
        FROM pg_proc JOIN pg_extension ON extnamespace = pronamespace, aclexplode(proacl)
        WHERE extname = 'idempotency' AND grantee NOT IN (0, proowner)
          AND (proname IN ('idem_spend', 'idem_forget', 'idem_extend', 'idem_try')
               OR (proname, oidvectortypes(proargtypes)) = ('idempotency_planner_support', 'internal'))
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- These check the caller's right themselves.
GRANT EXECUTE ON FUNCTION @extschema@.idem_spend, @extschema@.idem_forget, @extschema@.idem_extend,
    @extschema@.idem_try, @extschema@.idempotency_planner_support(internal) TO PUBLIC;
