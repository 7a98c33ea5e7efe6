\echo Use "CREATE EXTENSION idempotency" to load this file. \quit

-- The extension is trusted, so this runs as a superuser in a database that the installer controls.
-- It uses nothing that the installer made, and gives the installer nothing to own. The name of the
-- extension's schema is the installer's text too, and must never stand inside quotes.
SET LOCAL search_path = pg_catalog, pg_temp;

-- The owner of a schema can drop and replace what is in it, so it must be a superuser. Schema
-- files and dumps may create the schema first, as whoever loads them, so an empty one is accepted.
DO $$
DECLARE
    extension pg_extension;
    existing pg_namespace;
    owner_is_superuser boolean;
    has_grants boolean;
BEGIN
    SELECT * INTO STRICT extension FROM pg_extension WHERE extname = 'idempotency';

    -- The lock holds off a rename, and fails if an old snapshot shows a schema that has changed.
    SELECT * INTO existing FROM pg_namespace WHERE nspname = 'idempotency' FOR UPDATE;
    IF NOT FOUND THEN
        CREATE SCHEMA idempotency;
        RETURN;
    END IF;

    owner_is_superuser := (SELECT rolsuper FROM pg_roles WHERE oid = existing.nspowner);
    has_grants := EXISTS (SELECT FROM aclexplode(existing.nspacl) WHERE grantee <> existing.nspowner);

    IF owner_is_superuser AND (SELECT rolsuper FROM pg_roles WHERE oid = extension.extowner) THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM pg_depend
                  WHERE (refclassid, refobjid, deptype) = ('pg_namespace'::regclass, existing.oid, 'n')
                    AND (classid, objid) <> ('pg_extension'::regclass, extension.oid)) THEN
        RAISE EXCEPTION 'schema "idempotency" exists and is not empty'
            USING ERRCODE = 'insufficient_privilege',
                  HINT = 'Rename or drop that schema. If it holds the keys of the portable edition, '
                         'follow the documented move between the editions.';
    ELSIF owner_is_superuser THEN
        RETURN;
    ELSIF NOT pg_has_role(extension.extowner, existing.nspowner, 'USAGE') THEN
        RAISE EXCEPTION 'schema "idempotency" exists and belongs to role %', existing.nspowner::regrole
            USING ERRCODE = 'insufficient_privilege',
                  HINT = 'Have that role drop the schema, or create the extension as that role.';
    ELSIF existing.oid <> extension.extnamespace THEN
        IF has_grants THEN
            RAISE WARNING 'schema "idempotency" is created anew, without its grants'
                USING HINT = 'Grant USAGE on it again to the roles that use keys.';
        END IF;
        DROP SCHEMA idempotency;
        CREATE SCHEMA idempotency;
    ELSIF has_grants THEN
        -- The extension is being created in it, so it cannot be dropped.
        RAISE EXCEPTION 'schema "idempotency" has grants and is not owned by a superuser'
            USING ERRCODE = 'insufficient_privilege',
                  HINT = 'Revoke the grants on that schema, and grant USAGE once the extension exists.';
    ELSE
        ALTER SCHEMA idempotency OWNER TO CURRENT_USER;
    END IF;
END $$;

-- An overload would take some of the calls, or make them ambiguous.
DO $$
DECLARE
    namesake regprocedure := (
        SELECT min(pg_proc.oid) FROM pg_proc JOIN pg_extension ON extnamespace = pronamespace
        WHERE extname = 'idempotency'
          AND proname IN ('idem_begin', 'idem_finish', 'idem_checkpoint', 'idem_release',
                          'idem_once', 'idem_call', 'idem_lookup', 'idem_purge', 'idem_stats',
                          'idem_recover', 'idem_redact', 'idem_holder', 'idem_health',
                          'idem_insert', 'idem_try', 'idem_spend', 'idem_forget', 'idem_extend'));
BEGIN
    IF namesake IS NOT NULL THEN
        RAISE EXCEPTION 'function % has a name that extension "idempotency" needs', namesake
            USING ERRCODE = 'duplicate_function',
                  HINT = 'Rename that function, or install the extension WITH SCHEMA elsewhere.';
    END IF;
END $$;

-- The library reads and writes these columns by position. docs/architecture.md explains them.
CREATE TABLE idempotency.key_store (
    created_at       timestamptz NOT NULL,
    expires_at       timestamptz,
    response_status  integer,
    key              text COLLATE "C" NOT NULL,
    scope            text COLLATE "C" NOT NULL,
    fingerprint      bytea NOT NULL,
    response         jsonb,
    response_body    bytea,
    -- The rest is NULL for a key that was never leased, and so takes no space.
    attempt          integer,
    finished_at      timestamptz,
    lease_expires_at timestamptz,
    lease_xid        xid8,
    ttl_microseconds bigint,
    keep_until       timestamptz,
    token_hash       bytea,
    checkpoint       jsonb,
    -- The key leads because it decides a comparison at once; most scopes are equal.
    PRIMARY KEY (key, scope)
) USING heap WITH (
    -- The whole table turns over once a ttl, so the default of a fifth would come late.
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 1000,
    toast.autovacuum_vacuum_scale_factor = 0.02,
    toast.autovacuum_vacuum_threshold = 1000,
    -- Truncation locks every caller out, to give back space that new keys need again.
    vacuum_truncate = false,
    toast.vacuum_truncate = false
);

ALTER TABLE idempotency.key_store
    ALTER key SET STORAGE MAIN,
    ALTER scope SET STORAGE MAIN,
    ALTER fingerprint SET STORAGE MAIN,
    ALTER token_hash SET STORAGE MAIN;

CREATE INDEX key_store_expiry ON idempotency.key_store (expires_at);

-- This dumps the keys with the database. It is also how the library finds the table.
SELECT pg_extension_config_dump('idempotency.key_store', '');

CREATE VIEW idempotency.keys AS
SELECT scope, key,
       CASE WHEN lease_expires_at IS NULL THEN 'completed'
            WHEN length(token_hash) >= 32 AND lease_expires_at > clock_timestamp() THEN 'in_progress'
            WHEN position('s' IN substr(token_hash, (length(token_hash) & 32) + 1)) > 0 THEN 'interrupted'
            ELSE 'abandoned'
       END AS status,
       response, response_status, response_body, created_at, expires_at,
       coalesce(attempt, 1) AS attempt, lease_expires_at, checkpoint
FROM idempotency.key_store
WHERE expires_at IS NULL OR expires_at > clock_timestamp();

CREATE TYPE @extschema@.idem_result AS (
    outcome          text,
    response         jsonb,
    response_status  integer,
    response_body    bytea,
    expires_at       timestamptz,
    attempt          integer,
    token            uuid,
    lease_expires_at timestamptz,
    checkpoint       jsonb
);

CREATE FUNCTION @extschema@.idem_begin(
    key text, request jsonb = NULL, scope text = '', ttl interval = NULL, wait interval = NULL,
    lease interval = NULL, request_body bytea = NULL, issued_at timestamptz = NULL)
RETURNS @extschema@.idem_result
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_finish(
    key text, response jsonb = NULL, scope text = '', response_status integer = NULL,
    response_body bytea = NULL, token uuid = NULL)
RETURNS @extschema@.idem_result
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_checkpoint(
    key text, checkpoint jsonb = NULL, scope text = '', lease interval = NULL, token uuid = NULL)
RETURNS timestamptz
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_release(key text, scope text = '', token uuid = NULL)
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

-- The planner calls this, to refuse idem_once and idem_try where a plan could lose their work.
CREATE FUNCTION @extschema@.idempotency_planner_support(internal) RETURNS internal
AS 'MODULE_PATHNAME_planner' LANGUAGE C STRICT;

-- The cost puts a call after the other filters of its condition. A higher one would start the JIT early.
CREATE FUNCTION @extschema@.idem_once(
    key text, request jsonb = NULL, scope text = '', ttl interval = NULL,
    issued_at timestamptz = NULL)
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE
COST 1000 SUPPORT @extschema@.idempotency_planner_support;

CREATE FUNCTION @extschema@.idem_try(
    key text, request jsonb = NULL, scope text = '', ttl interval = NULL,
    issued_at timestamptz = NULL)
RETURNS text
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE
COST 1000 SUPPORT @extschema@.idempotency_planner_support;

CREATE FUNCTION @extschema@.idem_call(
    key text, handler text, request jsonb = NULL, scope text = '', ttl interval = NULL,
    wait interval = NULL, issued_at timestamptz = NULL)
RETURNS @extschema@.idem_result
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_lookup(key text, scope text = '')
RETURNS @extschema@.idem_result
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_purge(max_keys bigint = NULL)
RETURNS bigint
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_stats(
    OUT new bigint, OUT replayed bigint, OUT in_progress bigint, OUT mismatched bigint,
    OUT taken_over bigint, OUT expired_reused bigint, OUT purged bigint,
    OUT oldest_replay interval, OUT last_purge_at timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_recover(key text, scope text = '', lease interval = '1 minute')
RETURNS @extschema@.idem_result
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_redact(
    scope text, key text = NULL, response jsonb = NULL, response_status integer = NULL,
    response_body bytea = NULL)
RETURNS bigint
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_holder(key text, scope text = '')
RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_health(
    OUT leased bigint, OUT abandoned bigint, OUT oldest_abandoned interval,
    OUT purge_lag interval, OUT total_bytes bigint)
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_insert(
    key text, target regclass, request jsonb, scope text = '', ttl interval = NULL,
    wait interval = NULL, issued_at timestamptz = NULL, response_columns text[] = NULL)
RETURNS @extschema@.idem_result
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_spend(key text, scope text = '', token uuid = NULL, force boolean = false)
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_forget(key text, scope text = '', token uuid = NULL)
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION @extschema@.idem_extend(key text, ttl interval, scope text = '', token uuid = NULL)
RETURNS interval
AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE;

COMMENT ON TABLE idempotency.key_store IS 'private storage; use the view idempotency.keys';
COMMENT ON VIEW idempotency.keys IS 'the unexpired idempotency keys; DELETE forgets them';
COMMENT ON TYPE @extschema@.idem_result IS 'what became of an idempotency key';
COMMENT ON FUNCTION @extschema@.idem_begin IS
    'claim a key (new), or learn its stored response (replay) or that it is taken (in_progress)';
COMMENT ON FUNCTION @extschema@.idem_finish IS 'store the response of a key that the caller owns';
COMMENT ON FUNCTION @extschema@.idem_checkpoint IS
    'save the progress of a leased key, and optionally renew the lease';
COMMENT ON FUNCTION @extschema@.idem_release IS 'give up a claim or a lease without a response';
COMMENT ON FUNCTION @extschema@.idem_once IS 'spend a key: true the first time, false after';
COMMENT ON FUNCTION @extschema@.idem_try IS
    'take a key as idem_once does, and answer new, replay or mismatch';
COMMENT ON FUNCTION @extschema@.idem_call IS
    'run handler(request) at most once for a key, and store or replay its response';
COMMENT ON FUNCTION @extschema@.idem_lookup IS 'tell what became of a key, claiming nothing';
COMMENT ON FUNCTION @extschema@.idem_purge IS 'delete expired keys now, and count them';
COMMENT ON FUNCTION @extschema@.idem_stats IS
    'counters of this database since the server started';
COMMENT ON FUNCTION @extschema@.idem_recover IS
    'take over an abandoned key without knowing its request';
COMMENT ON FUNCTION @extschema@.idem_redact IS
    'replace the stored responses of a key or a scope, and keep the keys spent';
COMMENT ON FUNCTION @extschema@.idem_holder IS
    'the process id of the backend whose open transaction has a key';
COMMENT ON FUNCTION @extschema@.idem_health IS
    'unfinished keys, the lag of the purge and the size of the table, for monitoring';
COMMENT ON FUNCTION @extschema@.idem_insert IS
    'insert the request''s rows at most once for a key, and store or replay them';
COMMENT ON FUNCTION @extschema@.idem_spend IS
    'mark a leased key as spent if this transaction has written, so that it never runs again';
COMMENT ON FUNCTION @extschema@.idem_forget IS
    'delete a lease that is not spent and has no checkpoint';
COMMENT ON FUNCTION @extschema@.idem_extend IS
    'raise the ttl of a leased key';

-- A dump repeats this comment, and its restore would fail where another role owns the extension.
COMMENT ON EXTENSION idempotency IS NULL;

-- The superuser's default privileges must open nothing. A schema made beforehand keeps its grants.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT format('REVOKE ALL ON %s %s FROM %s',
                               replace(type, 'view', 'table'), identity,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (SELECT tableoid, oid, relowner, relacl FROM pg_class
              UNION ALL SELECT tableoid, oid, proowner, proacl FROM pg_proc
              UNION ALL SELECT tableoid, oid, nspowner, nspacl FROM pg_namespace)
             AS objects (classid, objid, owner, acl)
        JOIN pg_depend USING (classid, objid),
        pg_identify_object(classid, objid, 0), aclexplode(acl)
        WHERE deptype = 'e' AND grantee <> owner
          AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'idempotency')
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- These check for USAGE on the schema idempotency themselves, so that one grant opens them all.
GRANT EXECUTE ON FUNCTION
    @extschema@.idem_begin, @extschema@.idem_finish, @extschema@.idem_checkpoint,
    @extschema@.idem_release, @extschema@.idem_once, @extschema@.idem_call, @extschema@.idem_lookup,
    @extschema@.idem_recover, @extschema@.idem_holder, @extschema@.idem_insert,
    @extschema@.idem_spend, @extschema@.idem_forget, @extschema@.idem_extend,
    @extschema@.idem_try, @extschema@.idempotency_planner_support(internal)
TO PUBLIC;

REVOKE ALL ON FUNCTION
    @extschema@.idem_purge, @extschema@.idem_redact, @extschema@.idem_stats, @extschema@.idem_health
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION @extschema@.idem_stats, @extschema@.idem_health TO pg_monitor;

GRANT USAGE ON SCHEMA idempotency TO pg_database_owner WITH GRANT OPTION;
GRANT SELECT, DELETE ON idempotency.keys TO pg_database_owner WITH GRANT OPTION;
GRANT EXECUTE ON FUNCTION
    @extschema@.idem_purge, @extschema@.idem_redact, @extschema@.idem_stats, @extschema@.idem_health
TO pg_database_owner WITH GRANT OPTION;

-- For a dump and its restore.
GRANT SELECT, INSERT ON idempotency.key_store TO pg_database_owner WITH GRANT OPTION;

-- pg_dump leaves out the grants that it finds recorded as the extension's own. On a schema that
-- was made beforehand, the GRANT above has recorded the users' grants too.
WITH repaired AS (
    UPDATE pg_init_privs
    SET initprivs = acldefault('n', nspowner) || format('pg_database_owner=U*/%s', nspowner::regrole)::aclitem
    FROM pg_namespace
    WHERE pg_namespace.oid = (SELECT relnamespace FROM pg_class JOIN pg_extension ON pg_class.oid = extconfig[1]
                              WHERE extname = 'idempotency')
      AND (classoid, objoid) = (pg_namespace.tableoid, pg_namespace.oid)
    RETURNING classoid, objoid, nspowner)
DELETE FROM pg_shdepend USING repaired, pg_database
WHERE datname = current_database() AND (dbid, classid, objid) = (pg_database.oid, classoid, objoid)
  AND deptype = 'i' AND refobjid <> nspowner;
