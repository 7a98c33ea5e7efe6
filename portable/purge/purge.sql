-- Deleting expired keys, for idem_purge and for the commits that purge as they go. A purge takes no
-- key lock and waits for no row. It is given its table, which on Citus is a shard.

-- Deletes the oldest keys that expired since "reached", and moves that on.
CREATE OR REPLACE FUNCTION idempotency.purge_batch(
    key_table regclass, max_keys bigint, until timestamptz, INOUT reached timestamptz, OUT deleted bigint)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($query$
        WITH gone AS (
            DELETE FROM %1$s WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM %1$s WHERE expires_at >= $1 AND expires_at <= $2
                ORDER BY expires_at LIMIT $3 FOR UPDATE SKIP LOCKED))
            RETURNING expires_at)
        SELECT coalesce(max(expires_at), $1), count(*) FROM gone $query$, key_table)
    INTO reached, deleted USING reached, until, max_keys;
END $$;

-- The index keeps the entries of deleted rows until a vacuum, and an old snapshot can keep them by
-- the million. So a session remembers how far it has come. A thorough purge that runs out of keys
-- looks again from the start, for those that were locked or uncommitted when it passed. Any other
-- does so every ten seconds.
CREATE OR REPLACE FUNCTION idempotency.purge_table(key_table regclass, max_keys bigint, thorough boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    first_moment CONSTANT timestamptz := '4713-01-01 00:00+00 BC'; -- leaves out the claims
    memory_name text := 'idempotency_state.purge_' || key_table::oid;
    memory jsonb := nullif(current_setting(memory_name, true), '');
    reached timestamptz := coalesce((memory ->> 0)::timestamptz, first_moment);
    rewound_at timestamptz := coalesce((memory ->> 1)::timestamptz, statement_timestamp());
    may_rewind boolean := reached > first_moment
                          AND (thorough OR statement_timestamp() NOT BETWEEN rewound_at
                                           AND rewound_at + interval '10 s');
    until timestamptz := clock_timestamp();
    total bigint := 0;
    batch_size bigint;
    deleted bigint;
BEGIN
    WHILE max_keys IS NULL OR total < max_keys LOOP
        batch_size := least(max_keys - total, 1000);
        SELECT * INTO reached, deleted FROM idempotency.purge_batch(key_table, batch_size, until, reached);
        total := total + deleted;
        CONTINUE WHEN deleted = batch_size;
        EXIT WHEN NOT may_rewind;
        may_rewind := false;
        reached := first_moment;
        rewound_at := statement_timestamp();
    END LOOP;

    PERFORM set_config(memory_name, jsonb_build_array(reached, rewound_at)::text, false);
    RETURN total;
END $$;

-- One key in 32 makes its transaction purge, and up to four times as many keys go as come.
CREATE OR REPLACE FUNCTION idempotency.has_purge_duty(key text, scope text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN idempotency.key_hash(key, scope) >> 4 & 31 = 0;

-- Whether SET CONSTRAINTS has fired the trigger, now or by making it immediate before the write. A
-- purge would then keep rows locked while its transaction goes on, which invites a deadlock.
CREATE OR REPLACE FUNCTION idempotency.is_fired_early() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    RETURN concat(stack, left(current_query(), 1000)) ~* 'SET[[:space:]]+CONSTRAINTS[^;]*IMMEDIATE'
        OR stack ~ '(INSERT INTO|UPDATE) idempotency[.]key_store';
END $$;

CREATE OR REPLACE FUNCTION idempotency.purge_in_passing(key_table regclass) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF NOT idempotency.calls_purge() OR current_setting('transaction_read_only') = 'on'
       OR current_setting('session_replication_role') = 'replica' OR idempotency.is_fired_early() THEN
        RETURN;
    ELSIF current_setting('transaction_isolation') = 'read committed' THEN
        PERFORM idempotency.purge_table(key_table, 128, false);
        RETURN;
    END IF;

    -- An old snapshot shows rows that another purge has deleted since.
    BEGIN
        PERFORM idempotency.purge_table(key_table, 128, false);
    EXCEPTION WHEN serialization_failure THEN NULL;
    END;
END $$;

-- citus/purge.sql replaces this.
CREATE OR REPLACE FUNCTION idempotency.purge_keys(max_keys bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN idempotency.purge_table('idempotency.key_store', max_keys, true);
END $$;

CREATE OR REPLACE FUNCTION idempotency.purge(max_keys bigint) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM idempotency.check_writable('idem_purge');
    IF max_keys < 0 THEN PERFORM idempotency.refuse_argument('max_keys', 'must not be negative'); END IF;
    RETURN idempotency.purge_keys(max_keys);
END $$;
