-- Copies to the workers what Citus has left on the coordinator: whatever was made before the cluster
-- was, or depends on the key table.

CREATE OR REPLACE FUNCTION idempotency.own_functions() RETURNS SETOF oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT p.oid FROM pg_proc AS p JOIN pg_type AS t ON typowner = proowner
    WHERE t.oid = (SELECT prorettype FROM pg_proc WHERE oid = 'idempotency.finish'::regproc)
      AND (pronamespace = 'idempotency'::regnamespace
           OR pronamespace = typnamespace AND
-- @steps install/signatures.sql
          );
END $$;

-- The order matters to an installer that is no superuser, because Citus copies a missing dependency
-- over a second connection. The result type must come with a function that doesn't need the key
-- table, and a function that this transaction will replace must not come as a dependency.
SELECT create_distributed_function(oid) FROM pg_proc JOIN idempotency.own_functions() AS oid USING (oid)
WHERE oid NOT IN (SELECT objid FROM pg_dist_object WHERE classid = 'pg_proc'::regclass)
ORDER BY oid <> 'idempotency.finish'::regproc, prosqlbody IS NOT NULL, proname = ANY ('{@api_functions@}'), oid;
