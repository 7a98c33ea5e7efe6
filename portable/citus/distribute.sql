-- Distributing the keys over a Citus cluster. docs/citus.md is the manual. The other files here are
-- kept here as text, and change nothing in a database until its keys are distributed.

CREATE OR REPLACE FUNCTION idempotency.is_distributed() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN RETURN false; END IF;
    RETURN EXISTS (SELECT FROM pg_dist_partition
                   WHERE logicalrelid = 'idempotency.key_store'::regclass AND partmethod = 'h');
END $$;

-- Citus commits a table that only the coordinator has after the shards, and not with them.
-- A reference table and a single shard have no method of partitioning, but a colocation group.
CREATE OR REPLACE FUNCTION idempotency.refuse_local_keys() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL OR idempotency.is_off('idempotency.citus_warning')
       OR idempotency.is_distributed() THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM pg_dist_node WHERE groupid <> 0)
          AND EXISTS (SELECT FROM pg_dist_partition WHERE colocationid <> 0 OR partmethod <> 'n') THEN
        RAISE 'idempotency keys do not commit atomically with work in distributed tables'
            USING ERRCODE = 'feature_not_supported', DETAIL = 'The key table is only on the Citus coordinator.',
                  HINT = 'Use the portable edition and call idempotency.distribute(). If all guarded work '
                         'is in local tables, set idempotency.citus_warning to off.';
    END IF;
END $$;

-- Adapts the edition to a distributed key table. The script runs this again after every upgrade.
CREATE OR REPLACE FUNCTION idempotency.adapt_to_citus() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $adapt$
BEGIN
    IF NOT idempotency.is_distributed() THEN RETURN; END IF;
    EXECUTE $citus$
-- @steps citus/spread.sql
-- @steps citus/message.sql
-- @steps citus/commit.sql
-- @steps citus/route.sql
-- @steps citus/purge.sql
-- @steps citus/grants.sql
    $citus$;
END $adapt$;

-- Refuses a table that the keys cannot be colocated with. Returns its tenant column's collation.
CREATE OR REPLACE FUNCTION idempotency.check_colocation(tenant_table regclass) RETURNS regcollation
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tenant record;
BEGIN
    SELECT attname, atttypid, attcollation, repmodel INTO tenant
    FROM pg_dist_partition JOIN pg_attribute ON attrelid = logicalrelid
    WHERE logicalrelid = tenant_table AND partmethod = 'h'
      AND attname = (SELECT column_to_column_name(logicalrelid, partkey) FROM pg_dist_partition
                     WHERE logicalrelid = tenant_table AND partmethod = 'h');

    IF NOT FOUND THEN
        RAISE 'table % is not distributed by a column', tenant_table
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Distribute it by its tenant column first, with create_distributed_table.';
    ELSIF tenant.atttypid <> 'text'::regtype THEN
        RAISE 'cannot colocate the keys with table %', tenant_table
            USING ERRCODE = 'datatype_mismatch',
                  DETAIL = format('Its distribution column "%s" has the type %s, and a scope is text.',
                                  tenant.attname, tenant.atttypid::regtype),
                  HINT = 'Call idempotency.distribute() with no table. That is as safe, but a '
                         'request then commits in two phases.';
    ELSIF tenant.repmodel <> 's' THEN
        RAISE 'cannot colocate the keys with table %, which has replicated shards', tenant_table
            USING ERRCODE = 'feature_not_supported';
    END IF;
    RETURN tenant.attcollation;
END $$;

-- Citus colocates only columns of the same collation. Equality is the same in all that it allows.
CREATE OR REPLACE FUNCTION idempotency.collate_scope(wanted regcollation) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := pg_get_viewdef('idempotency.keys');
BEGIN
    IF wanted = (SELECT attcollation FROM pg_attribute
                 WHERE attrelid = 'idempotency.key_store'::regclass AND attname = 'scope') THEN
        RETURN;
    END IF;

    -- The view must let go of the column meanwhile. Dropping it would drop what users built on it.
    EXECUTE 'CREATE OR REPLACE VIEW idempotency.keys AS '
            || regexp_replace(query, 'SELECT.*?scope,', 'SELECT NULL::text COLLATE "C" AS scope,');
    EXECUTE format('ALTER TABLE idempotency.key_store ALTER scope TYPE text COLLATE %s', wanted);
    ALTER TABLE idempotency.key_store ALTER scope SET STORAGE MAIN;
    EXECUTE 'CREATE OR REPLACE VIEW idempotency.keys AS '
            || regexp_replace(query, 'SELECT.*?scope,', 'SELECT scope COLLATE "C" AS scope,');
END $$;

-- This finds colocate_with by the caller's search_path, so it pins none.
CREATE OR REPLACE FUNCTION idempotency.distribute(colocate_with text = 'none') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF colocate_with IS NULL THEN
        PERFORM idempotency.refuse_argument('colocate_with', 'must not be null');
    END IF;
    PERFORM idempotency.distribute_keys(CASE WHEN pg_catalog.lower(colocate_with) OPERATOR(pg_catalog.<>) 'none'
                                             THEN colocate_with::pg_catalog.regclass END);
END $$;

CREATE OR REPLACE FUNCTION idempotency.distribute_keys(tenant_table regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    caller_role text := current_setting('role');
    installer name := (SELECT pg_get_userbyid(relowner) FROM pg_class
                       WHERE oid = 'idempotency.key_store'::regclass);
    caller_triggers text := current_setting('citus.enable_unsafe_triggers', true);
    scope_collation regcollation;
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RAISE 'this database does not have the extension citus'
            USING ERRCODE = 'object_not_in_prerequisite_state';
    ELSIF (SELECT groupid FROM pg_dist_local_group) <> 0 THEN
        RAISE 'the keys cannot be distributed from a worker'
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Connect to the coordinator.';
    ELSIF current_setting('citus.shard_replication_factor') <> '1' THEN
        RAISE 'the keys cannot be distributed into replicated shards'
            USING ERRCODE = 'feature_not_supported', HINT = 'Set citus.shard_replication_factor to 1.';
    ELSIF EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'
                                          AND objid = 'idempotency.key_store'::regclass) THEN
        RAISE 'the keys cannot be distributed while they belong to an extension'
            USING ERRCODE = 'feature_not_supported',
                  HINT = 'Citus needs the script that "./run portable" prints with no option.';
    END IF;
    IF tenant_table IS NOT NULL THEN scope_collation := idempotency.check_colocation(tenant_table); END IF;

    -- The functions that are made here must have the same owner as the others.
    IF installer <> current_user THEN PERFORM set_config('role', installer, true); END IF;
    PERFORM set_config('citus.multi_shard_modify_mode', 'sequential', true),
            set_config('citus.enable_unsafe_triggers', 'on', true);
    LOCK idempotency.key_store;

    IF NOT idempotency.is_distributed() THEN
        IF tenant_table IS NOT NULL THEN PERFORM idempotency.collate_scope(scope_collation); END IF;
        PERFORM create_distributed_table('idempotency.key_store', 'scope',
                                         colocate_with => coalesce(tenant_table::text, 'none'));
        -- Citus leaves the rows in the coordinator's table, where no purge or redaction reaches them.
        PERFORM truncate_local_data_after_distributing_table('idempotency.key_store');
    ELSIF (SELECT count(DISTINCT colocationid) FROM pg_dist_partition
           WHERE logicalrelid IN ('idempotency.key_store'::regclass, tenant_table)) > 1 THEN
        RAISE 'the keys are already distributed, and are not colocated with table %', tenant_table
            USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;

    PERFORM idempotency.adapt_to_citus();
    PERFORM set_config('role', caller_role, true),
            set_config('citus.enable_unsafe_triggers', caller_triggers, true);
END $$;

COMMENT ON FUNCTION idempotency.distribute IS
    'distribute the keys over a Citus cluster by scope, beside the rows of a table if one is named';
