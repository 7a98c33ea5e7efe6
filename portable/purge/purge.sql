-- Deleting expired keys, for idem_purge and for the commits that purge as they go. A purge takes no
-- key lock and waits for no row. It is given its table, which on Citus is a shard.

-- The index keeps the entries of deleted rows until a vacuum, and an old snapshot can keep them by
-- the million. No LIMIT ends a scan of those. So each purge starts at the expiry where the last one
-- stopped. A sequence holds it, because that is shared, takes no lock and has no old versions.
CREATE SEQUENCE IF NOT EXISTS idempotency.purge_position MINVALUE 0;

-- Reads the position, or moves it. For a shard, each session has its own. A sequence has no index, and
-- a scan that the caller has forbidden would cost enough to be compiled at each call.
CREATE OR REPLACE FUNCTION idempotency.purge_position(key_table regclass, moved_to timestamptz = NULL)
RETURNS timestamptz LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = on AS $$
DECLARE
    memory text := 'idempotency_state.purge_position_' || key_table::oid;
    micros bigint := extract(epoch FROM moved_to) * 1000000;
BEGIN
    IF key_table <> 'idempotency.key_store'::regclass THEN
        micros := nullif(set_config(memory, coalesce(micros::text, current_setting(memory, true), ''), false), '');
    ELSIF moved_to IS NULL THEN
        SELECT last_value INTO micros FROM idempotency.purge_position;
    ELSE
        PERFORM setval('idempotency.purge_position', greatest(micros, 0));
    END IF;
    RETURN timestamptz 'epoch' + coalesce(micros, 0) * interval '1 microsecond';
END $$;

-- Deletes the oldest keys of a source that expired from "reached" to "until", and moves "reached" on,
-- to NULL if no more follow. A locked key counts towards the limits too. The subqueries keep the
-- planner from looking up the ends of the index.
CREATE OR REPLACE FUNCTION idempotency.purge_batch(
    key_table regclass, source text, max_keys bigint, max_bytes bigint, until timestamptz,
    INOUT reached timestamptz, OUT deleted bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    place tid;
    expiry timestamptz;
    size bigint;
    places tid[] := '{}';
    is_full boolean := false;
BEGIN
    FOR place, expiry, size IN EXECUTE format($query$
        SELECT ctid, expires_at, coalesce(pg_column_size(response), 0) + coalesce(pg_column_size(response_body), 0)
        FROM %s AS source WHERE expires_at BETWEEN (SELECT $1) AND (SELECT $2)
        ORDER BY expires_at LIMIT $3 $query$, source) USING reached, until, max_keys
    LOOP
        places := places || place;
        reached := expiry;
        max_bytes := max_bytes - size;
        is_full := cardinality(places) = max_keys OR max_bytes <= 0;
        EXIT WHEN is_full;
    END LOOP;

    IF places <> '{}' THEN
        EXECUTE format('DELETE FROM %1$s WHERE ctid = ANY (ARRAY('
                       'SELECT ctid FROM %1$s WHERE ctid = ANY ($1) FOR UPDATE SKIP LOCKED))', key_table) USING places;
        GET DIAGNOSTICS deleted = ROW_COUNT;
    END IF;
    deleted := coalesce(deleted, 0);
    reached := CASE WHEN is_full THEN reached + CASE deleted WHEN 0 THEN interval '1 us' ELSE '0' END END;
END $$;

-- The work of idem_purge. When it runs out of keys it looks again from the start, for those that
-- were locked or uncommitted when a purge passed them, or whose purge was rolled back.
CREATE OR REPLACE FUNCTION idempotency.purge_table(key_table regclass, max_keys bigint)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := clock_timestamp();
    reached timestamptz;
    total bigint := 0;
    deleted bigint;
BEGIN
    -- The second start leaves out the claims.
    FOREACH reached IN ARRAY ARRAY[idempotency.purge_position(key_table), '4713-01-01 00:00+00 BC'] LOOP
        WHILE reached IS NOT NULL AND (max_keys IS NULL OR total < max_keys) LOOP
            SELECT * INTO reached, deleted FROM idempotency.purge_batch(
                key_table, key_table::text, least(max_keys - total, 1000), NULL, until, reached);
            PERFORM idempotency.purge_position(key_table, coalesce(reached, until));
            total := total + deleted;
        END LOOP;
    END LOOP;
    RETURN total;
END $$;

-- The work of a request. In place of a second look from the start, it reads a few pages at random.
CREATE OR REPLACE FUNCTION idempotency.purge_in_passing(key_table regclass, max_keys bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := clock_timestamp();
    start timestamptz := idempotency.purge_position(key_table);
    pages bigint := max_keys / 32 + 1;
    first_page bigint;
    batch record;
BEGIN
    -- Another purge has just caught up. Under SERIALIZABLE, the two would fail each other.
    IF start BETWEEN transaction_timestamp() AND until THEN RETURN; END IF;

    batch := idempotency.purge_batch(key_table, key_table::text, max_keys, max_keys * 32768, until, start);
    PERFORM idempotency.purge_position(key_table, coalesce(batch.reached, until));
    IF batch.reached IS NOT NULL THEN RETURN; END IF;

    first_page := pages * (abs(hashtext(until::text)::bigint)
                           % (pg_relation_size(key_table) / current_setting('block_size')::bigint / pages + 1));
    PERFORM idempotency.purge_batch(
        key_table, format('(SELECT ctid, expires_at, response, response_body FROM %s '
                          'WHERE ctid >= ''(%s,0)'' AND ctid < ''(%s,0)'' OFFSET 0)',
                          key_table, first_page, first_page + pages),
        max_keys - batch.deleted, max_keys * 32768, least(start, until), '4713-01-01 00:00+00 BC');
END $$;

-- One key in 32 makes its transaction purge.
CREATE OR REPLACE FUNCTION idempotency.has_purge_duty(key text, scope text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN idempotency.key_hash(key, scope) >> 4 & 31 = 0;

-- citus/purge.sql replaces this.
CREATE OR REPLACE FUNCTION idempotency.purge_keys(max_keys bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idempotency.purge_table('idempotency.key_store', max_keys);
END $$;

CREATE OR REPLACE FUNCTION idempotency.purge(max_keys bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM idempotency.check_writable('idem_purge');
    IF max_keys < 0 THEN PERFORM idempotency.refuse_argument('max_keys', 'must not be negative'); END IF;
    RETURN idempotency.purge_keys(max_keys);
END $$;
