-- Taking each call to the node that has its scope's shard, where the edition works as on one server.
--
-- Reaching the shard with the entry points' own statements would not do. Their locks would be on the
-- wrong node, and Citus refuses a transaction that writes to a shard group as two roles. So the
-- whole call is SENT, with the caller's role, and RECEIVED on the other node.

-- Whether the table below still leads to the keys. Giving either table other shards parts them.
CREATE OR REPLACE FUNCTION idempotency.is_routed() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT count(*) = 2 AND min(colocationid) = max(colocationid) FROM pg_dist_partition
            WHERE logicalrelid IN ('idempotency.route'::regclass, 'idempotency.key_store'::regclass));
END $$;

-- A statement on this table goes to the node of a scope, over the connection that the scope's
-- other rows use. A DELETE also makes Citus count that node as written, and holds off a shard move.
DO $$
BEGIN
    IF to_regclass('idempotency.route') IS NOT NULL THEN
        IF idempotency.is_routed() THEN RETURN; END IF;
        DROP TABLE idempotency.route;
    END IF;

    CREATE TABLE idempotency.route AS SELECT scope FROM idempotency.key_store WITH NO DATA;
    ALTER TABLE idempotency.route ADD CONSTRAINT route_is_empty CHECK (false), REPLICA IDENTITY FULL;
    PERFORM create_distributed_table('idempotency.route', 'scope', colocate_with => 'idempotency.key_store');
    COMMENT ON TABLE idempotency.route IS 'always empty; takes a call to the node that has its keys';
END $$;

-- A snapshot that is older than a move still shows the former placement, but as deleted.
CREATE OR REPLACE FUNCTION idempotency.has_shard(shard bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pg_dist_placement AS p JOIN pg_dist_local_group USING (groupid)
    WHERE shardid = shard
      AND (p.xmax = '0' OR current_setting('transaction_isolation') = 'read committed');
    RETURN FOUND;
END $$;

-- Keeps a shard from moving until the transaction ends, as a write to it would.
CREATE OR REPLACE FUNCTION idempotency.pin_shard(shard bigint) RETURNS boolean
LANGUAGE sql RETURN lock_shard_metadata(5, ARRAY[shard]) IS NOT NULL; -- 5 is ShareLock

-- Whether this node takes the call. It takes one with no scope, to refuse it. caller is NULL for a
-- call that has a token, since only the key's node can judge that.
CREATE OR REPLACE FUNCTION idempotency.is_here(caller name, scope text, writes boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard bigint;
BEGIN
    -- This setting lasts exactly as long as the pin, so a finish need not ask again.
    IF current_setting('idempotency_state.pinned', true) = ':' || scope THEN RETURN true; END IF;

    IF idempotency.needs_check(caller, 'key', scope) THEN
        -- The entry point decides whether a role may close an open claim.
        IF caller IS NOT NULL AND idempotency.counter('idempotency_state.open_claims') = 0 THEN
            PERFORM idempotency.check_rights(caller);
        END IF;
        IF scope IS NULL OR writes AND current_setting('transaction_read_only') = 'on' THEN
            RETURN true;
        END IF;
    END IF;

    shard := get_shard_id_for_distribution_column('idempotency.key_store', scope);
    IF NOT writes THEN RETURN idempotency.has_shard(shard); END IF;
    RETURN idempotency.pin_shard(shard) AND idempotency.has_shard(shard)
           AND set_config('idempotency_state.pinned', ':' || scope, true) IS NOT NULL;
END $$;

-- The build expands route_template.sql for each function that names a key. "packing" prepares the
-- arguments for the journey, "claimed" is what watch_commit is told, and "first_case" may answer at once.
-- @set writes true
-- @set first_case
-- @set caller current_user
-- @set packing settings := settings || idempotency.pack_request(request, request_body); request := NULL; request_body := NULL;
-- @set claimed nullif((answer).outcome = 'new' AND lease IS NULL, false)
-- @route idem_begin

-- @set caller CASE WHEN token IS NULL THEN current_user END
-- @set claimed CASE WHEN token IS NULL THEN false END
-- @set packing PERFORM idempotency.check_sendable('response', response, response_body);
-- @route idem_finish
-- @set packing NULL;
-- @route idem_release

-- @set claimed NULL
-- @route idem_forget
-- @route idem_extend
-- @set first_case WHEN force IS FALSE AND NOT idempotency.has_written() THEN false
-- @route idem_spend
-- @set first_case
-- @set packing PERFORM idempotency.check_sendable('checkpoint', checkpoint, NULL);
-- @route idem_checkpoint

-- @set caller current_user
-- @set packing NULL;
-- @route idem_recover
-- @set packing IF pg_trigger_depth() = 0 THEN PERFORM idempotency.refuse_if_ending(); END IF; settings := settings || idempotency.pack_request(request, NULL); request := NULL;
-- @route idem_once
-- @route idem_try

-- @set writes false
-- @set packing NULL;
-- @route idem_lookup
-- @route idem_holder

-- Those of work.sql. The work between them runs on this node, wherever the key is.
CREATE OR REPLACE FUNCTION idempotency.begin_work(
    key text, request jsonb, scope text, ttl interval, wait interval, request_body bytea, issued_at timestamptz)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN CASE WHEN idempotency.is_here(current_user, scope, true)
            THEN idempotency.begin_key(current_user COLLATE "default", key, request, scope, ttl, wait, NULL,
                                       request_body, issued_at)
            ELSE idempotency.send_begin_key(key, request, scope, ttl, wait, NULL, request_body, issued_at) END;

CREATE OR REPLACE FUNCTION idempotency.finish_work(key text, response jsonb, scope text)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN CASE WHEN idempotency.is_here(current_user, scope, true)
            THEN idempotency.finish(current_user COLLATE "default", key, response, scope, NULL, NULL, NULL)
            ELSE idempotency.send_finish(key, response, scope, NULL, NULL, NULL) END;

-- The fingerprint reads no table, so it can keep its plans.
ALTER FUNCTION idempotency.encode_value SET plan_cache_mode = auto;
