-- Purging and measuring a key table that is in shards. The commits that purge their own shard are
-- those of purge.sql.

CREATE OR REPLACE FUNCTION idempotency.purge_shard(shard bigint, max_keys bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idempotency.purge_table(('idempotency.key_store_' || shard)::regclass, max_keys);
END $$;

-- Citus cannot skip locked rows in several shards at once. So this finds the shards that have the
-- oldest keys, and sends each its share of the work by one of its scopes.
CREATE OR REPLACE FUNCTION idempotency.purge_keys(max_keys bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    share record;
    deleted bigint;
    total bigint := 0;
BEGIN
    PERFORM idempotency.check_installed_rights();
    FOR share IN
        SELECT get_shard_id_for_distribution_column('idempotency.key_store', scope) AS shard,
               min(scope) AS scope, count(*) AS keys
        FROM (SELECT scope FROM idempotency.key_store WHERE expires_at > '-infinity' AND expires_at <= moment
              ORDER BY expires_at LIMIT max_keys) AS expired
        GROUP BY 1 ORDER BY 1
    LOOP
        WITH route AS (DELETE FROM idempotency.route WHERE scope = share.scope)
        SELECT idempotency.purge_shard(share.shard, share.keys) INTO deleted;
        total := total + deleted;
    END LOOP;
    RETURN total;
END $$;

-- No commit comes to a shard whose tenants have gone quiet. So a request also purges a shard that
-- is picked at random. It is one of the same node, so that the request still commits in one phase.
CREATE OR REPLACE FUNCTION idempotency.purge_neighbour(max_keys bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard bigint := (
        SELECT shardid FROM pg_dist_shard JOIN pg_dist_placement USING (shardid)
                                          JOIN pg_dist_local_group USING (groupid)
        WHERE logicalrelid = 'idempotency.key_store'::regclass ORDER BY gen_random_uuid() LIMIT 1);
BEGIN
    IF shard IS NOT NULL AND idempotency.pin_shard(shard) AND idempotency.has_shard(shard) THEN
        PERFORM idempotency.purge_in_passing(('idempotency.key_store_' || shard)::regclass, max_keys);
    END IF;
EXCEPTION WHEN lock_not_available THEN NULL; -- the shard is being moved
END $$;

CREATE OR REPLACE FUNCTION idempotency.total_bytes() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency.check_installed_rights();
    RETURN citus_total_relation_size('idempotency.key_store');
END $$;
