-- When Citus copies a function to a worker, PUBLIC may execute it there, whatever was revoked here.
-- A REVOKE that comes later does reach the workers.
DO $$
DECLARE
    -- These check the caller's rights themselves, run with them, or can do no harm.
    open_functions CONSTANT text :=
        '^((send|relay|receive)_.*|is_here|is_routed|pack_settings|pack_request|check_sendable|watch_commit'
        '|refuse_sent_claims|refuse_open_claim|name_key|commit_in_two_phases|may_have_delegated|refuse_if_ending)$';
    member record;
    grantee regrole;
BEGIN
    FOR member IN
        SELECT oid::regprocedure AS name, proname ~ open_functions AS is_open
        FROM pg_proc JOIN idempotency.own_functions() AS oid USING (oid)
        WHERE proname ~ open_functions OR NOT has_function_privilege('public', oid, 'EXECUTE')
           OR proname IN ('has_shard', 'pin_shard', 'purge_shard', 'purge_neighbour')
    LOOP
        EXECUTE format(CASE WHEN member.is_open THEN 'GRANT EXECUTE ON FUNCTION %s TO PUBLIC'
                            ELSE 'REVOKE ALL ON FUNCTION %s FROM PUBLIC' END, member.name);
    END LOOP;

    -- Default privileges must not let anybody put a trigger in the way of every call.
    FOR grantee IN SELECT DISTINCT acl.grantee FROM pg_class, aclexplode(relacl) AS acl
                   WHERE oid = 'idempotency.route'::regclass AND acl.grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('REVOKE ALL ON idempotency.route FROM %s', grantee);
    END LOOP;
    REVOKE ALL ON idempotency.route FROM PUBLIC;
    GRANT SELECT, DELETE ON idempotency.route TO PUBLIC;
END $$;
