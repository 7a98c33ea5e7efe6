-- The functions for operators.

CREATE OR REPLACE FUNCTION idempotency.recover(caller name, key text, scope text, lease interval,
                                               OUT result @schema@.idem_result)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM idempotency.check_call('idem_recover', caller, key, scope);
    IF lease IS NULL THEN PERFORM idempotency.refuse_argument('lease', 'must not be null'); END IF;

    result := idempotency.decide('recover', key, scope, NULL, NULL,
                                 idempotency.duration(lease, 'lease'), NULL, NULL);
    IF result.outcome = 'new' THEN RETURN; END IF;

    -- A key that is left unfinished now was another's a moment ago.
    result := idempotency.lookup(caller, key, scope);
    IF result.outcome IN ('abandoned', 'interrupted') THEN result.outcome := 'in_progress'; END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.redact(
    scope text, key text, response jsonb, response_status integer, response_body bytea)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := clock_timestamp();
    completed text[];
    expired text[];
BEGIN
    PERFORM idempotency.check_installed_rights(), idempotency.refuse_blanket_grant();
    PERFORM idempotency.check_writable('idem_redact');
    PERFORM idempotency.check_text(scope, 'scope');
    IF key IS NOT NULL THEN PERFORM idempotency.check_key(key, scope); END IF;
    PERFORM idempotency.check_size('response', response, response_body);

    -- One pass in a fixed order locks every row, so that two redactions cannot deadlock.
    SELECT array_agg(locked.key) FILTER (WHERE is_expired IS NOT TRUE), array_agg(locked.key) FILTER (WHERE is_expired)
    INTO completed, expired
    FROM (SELECT s.key, s.expires_at <= moment AS is_expired FROM idempotency.key_store AS s
          WHERE s.scope = scope AND (key IS NULL OR s.key = key) AND s.expires_at IS DISTINCT FROM '-infinity'
            AND (s.lease_expires_at IS NULL OR s.expires_at <= moment)
          ORDER BY s.key FOR NO KEY UPDATE) AS locked;
    IF completed IS NULL AND key IS NOT NULL THEN PERFORM idempotency.check_snapshot(key, scope); END IF;

    UPDATE idempotency.key_store AS s
    SET response = response, response_body = response_body,
        response_status = coalesce(response_status, s.response_status)
    WHERE s.scope = scope AND s.key = ANY (completed);
    DELETE FROM idempotency.key_store AS s WHERE s.scope = scope AND s.key = ANY (expired);

    -- The key locks are for idem_holder.
    PERFORM idempotency.try_lock_key(idempotency.key_hash(written, scope)) FROM unnest(completed[1 : 32]) AS written;
    RETURN coalesce(cardinality(completed), 0);
END $$;

CREATE OR REPLACE FUNCTION idempotency.holder(caller name, key text, scope text) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    hash bigint;
    writer xid;
    is_claimed boolean;
BEGIN
    PERFORM idempotency.check_call(NULL, caller, key, scope);
    hash := idempotency.key_hash(key, scope);
    SELECT s.xmax, s.expires_at = '-infinity' INTO writer, is_claimed
    FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;
    IF is_claimed THEN RETURN pg_backend_pid(); END IF;

    -- The locks of a prepared transaction have no process.
    RETURN (SELECT coalesce(pid, 0) FROM pg_locks
            WHERE granted AND mode = 'ExclusiveLock'
              AND (transactionid = writer
                   OR locktype = 'advisory' AND objsubid = 1 AND classid::bigint << 32 | objid::bigint = hash
                      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
            ORDER BY locktype DESC LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION idempotency.total_bytes() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pg_total_relation_size('idempotency.key_store');
END $$;

CREATE OR REPLACE FUNCTION idempotency.health(
    OUT leased bigint, OUT abandoned bigint, OUT oldest_abandoned interval, OUT purge_lag interval,
    OUT total_bytes bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    earliest timestamptz;
BEGIN
    SELECT count(*) FILTER (WHERE is_live), count(*) FILTER (WHERE NOT is_live),
           min(lease_expires_at) FILTER (WHERE NOT is_live)
    INTO leased, abandoned, earliest
    FROM (SELECT lease_expires_at, coalesce(length(token_hash), 0) >= 32 AND lease_expires_at > moment AS is_live
          FROM idempotency.key_store WHERE expires_at IS NULL AND lease_expires_at IS NOT NULL) AS unfinished;
    oldest_abandoned := moment - earliest;

    SELECT min(expires_at) INTO earliest FROM idempotency.key_store WHERE expires_at > '-infinity';
    purge_lag := moment - least(earliest, moment);
    total_bytes := idempotency.total_bytes();
END $$;
