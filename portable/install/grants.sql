-- The installer's default privileges must open nothing, so a new object loses all of its grants. One
-- that was there before keeps them.
DECLARE
    -- These check the caller's rights themselves, or run with them.
    open_functions CONSTANT text :=
        '^((idem_|)(begin|finish|checkpoint|release|spend|forget|extend|once|try|call|insert|lookup|recover|holder)'
        '|(begin|finish)_work|unquote|split_name|is_named|convert_member|plan_(call|plain_call|insert|series)'
        '|refuse_handler|run_(handler|insert)|check_insert|quote_column'
        '|take_once|trim_integers|list_inputs|record_source|converts|fit_(arguments|rows)|mark_handler|run_procedure'
        '|begin_key|short_(begin|lease)|has_written|holds_write_lock|check_handler_call|choose_handler|portable_version)$';
    redact CONSTANT oid := 'idempotency.redact(text, text, jsonb, integer, bytea)'::regprocedure;
    object record;
    grantee regrole;
BEGIN
    -- A restore without grants leaves every function to PUBLIC.
    lost_grants := lost_grants OR redact = ANY (earlier_objects) AND has_function_privilege('public', redact, 'EXECUTE');

    FOR object IN
        SELECT 'FUNCTION' AS kind, oid::regprocedure::text AS name, oid, proacl AS acl, proname
        FROM pg_proc
        WHERE pronamespace = 'idempotency'::regnamespace AND proname = ANY ('{@inner_functions@}')
           OR pronamespace = quote_ident(api_schema)::regnamespace AND
-- @steps install/signatures.sql
        UNION ALL
        SELECT 'TABLE', oid::regclass::text, oid, relacl, NULL FROM pg_class
        WHERE oid IN ('idempotency.key_store'::regclass, 'idempotency.keys'::regclass,
                      'idempotency.purge_position'::regclass)
          AND oid <> ALL (earlier_objects)
        UNION ALL
        SELECT 'SCHEMA', nspname, oid, nspacl, NULL FROM pg_namespace
        WHERE nspname = 'idempotency' AND oid <> ALL (earlier_objects)
    LOOP
        CONTINUE WHEN object.oid = ANY (earlier_objects) AND lost_grants IS NOT TRUE;

        EXECUTE CASE WHEN object.proname ~ open_functions
                     THEN concat_ws(' ', 'GRANT EXECUTE ON', object.kind, object.name, 'TO PUBLIC')
                     ELSE concat_ws(' ', 'REVOKE ALL ON', object.kind, object.name, 'FROM PUBLIC') END;

        FOR grantee IN SELECT DISTINCT acl.grantee FROM aclexplode(object.acl) AS acl
                       WHERE acl.grantee NOT IN (0, installer) AND object.oid <> ALL (earlier_objects)
        LOOP
            EXECUTE concat_ws(' ', 'REVOKE ALL ON', object.kind, object.name, 'FROM', grantee);
        END LOOP;
        IF object.proname IN ('idem_stats', 'idem_health') THEN
            EXECUTE concat('GRANT EXECUTE ON FUNCTION ', object.name, ' TO pg_monitor');
        END IF;
    END LOOP;
END;
