-- Writing the row of a key that is free. "wanted" is the row that a request would store if the key
-- were absent: a claim, a lease, or the completed row of idem_once.

-- False if the key has a row.
CREATE OR REPLACE FUNCTION idempotency.insert_row(wanted idempotency.key_store) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    place tid;
BEGIN
    -- Citus would not find the scope in "wanted.*".
    INSERT INTO idempotency.key_store
    VALUES (wanted.created_at, wanted.expires_at, wanted.response_status, wanted.key, wanted.scope,
            wanted.fingerprint, wanted.response, wanted.response_body, wanted.attempt,
            wanted.finished_at, wanted.lease_expires_at, wanted.lease_xid, wanted.ttl_microseconds,
            wanted.keep_until, wanted.token_hash, wanted.checkpoint)
    ON CONFLICT ON CONSTRAINT key_store_pkey DO NOTHING RETURNING ctid INTO place;
    IF wanted.created_at = '-infinity' THEN
        PERFORM set_config('idempotency_state.unread_claim', place::text, true);
    END IF;
    RETURN place IS NOT NULL;
END $$;

-- The same, but NULL if another transaction's row is still uncommitted at the deadline. The timeout
-- covers the locks of any insert too, such as that for growing the table, so it is never very short.
CREATE OR REPLACE FUNCTION idempotency.insert_row_by(wanted idempotency.key_store, deadline timestamptz)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    deadline := greatest(deadline, clock_timestamp() + interval '50 ms');
    PERFORM idempotency.bound_lock_waits(deadline);
    RETURN idempotency.insert_row(wanted);
EXCEPTION WHEN lock_not_available THEN
    PERFORM idempotency.pass_on_timeout(deadline);
    RETURN NULL;
END $$;

-- The short cut past decide, for a lease on a key that had no row, if it is the transaction's first
-- key. The outcome is NULL if decide must take over.
CREATE OR REPLACE FUNCTION idempotency.insert_lease(key text, scope text, ttl bigint, lease bigint, fingerprint bytea)
RETURNS @schema@.idem_result LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    token uuid := gen_random_uuid();
    moment timestamptz := clock_timestamp();
    lease_end timestamptz := idempotency.time_after(moment, lease);
BEGIN
    IF NOT idempotency.try_first_lock(idempotency.key_hash(key, scope)) THEN RETURN NULL; END IF;
    INSERT INTO idempotency.key_store (created_at, key, scope, fingerprint, finished_at, lease_expires_at,
                                       lease_xid, ttl_microseconds, token_hash)
    VALUES (moment, key, scope, fingerprint, transaction_timestamp(), lease_end, pg_current_xact_id(), ttl,
            sha256(uuid_send(token)))
    ON CONFLICT ON CONSTRAINT key_store_pkey DO NOTHING;
    IF NOT FOUND THEN RETURN NULL; END IF;
    RETURN ROW('new'::text, NULL::jsonb, NULL::integer, NULL::bytea, NULL::timestamptz, 1, token, lease_end, NULL::jsonb);
END $$;

-- The caller has locked the row. A logical subscriber may have purged it, and would skip an update.
CREATE OR REPLACE FUNCTION idempotency.replace_row(wanted idempotency.key_store) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM idempotency.key_store WHERE key = wanted.key AND scope = wanted.scope;
    RETURN idempotency.insert_row(wanted);
END $$;

-- Gives an unfinished key, whose row the caller has locked, to its next attempt. Returns the new row.
CREATE OR REPLACE FUNCTION idempotency.take_over(stored idempotency.key_store,
                                                 INOUT wanted idempotency.key_store)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    wanted.created_at := stored.created_at;
    wanted.attempt := least(coalesce(stored.attempt, 1), 2147483646) + 1;
    wanted.keep_until := greatest(stored.keep_until, wanted.keep_until);
    wanted.checkpoint := stored.checkpoint;
    wanted.token_hash := wanted.token_hash || idempotency.marks(stored.token_hash);
    IF idempotency.has_mark(stored.token_hash, 'e') THEN
        wanted.ttl_microseconds := greatest(stored.ttl_microseconds, wanted.ttl_microseconds);
    END IF;
    IF wanted.expires_at = '-infinity' THEN
        wanted.lease_expires_at := stored.lease_expires_at;
        stored.checkpoint := NULL;
        wanted.response := to_jsonb(stored) - '{key,scope,fingerprint,checkpoint}'::text[];
    END IF;

    IF stored.expires_at IS NOT NULL THEN
        PERFORM idempotency.replace_row(wanted);
        RETURN;
    END IF;

    -- Setting the fingerprint fires the trigger of commit.sql.
    UPDATE idempotency.key_store
    SET fingerprint = wanted.fingerprint, expires_at = wanted.expires_at, response = wanted.response,
        attempt = wanted.attempt, finished_at = wanted.finished_at,
        lease_expires_at = wanted.lease_expires_at, lease_xid = wanted.lease_xid,
        ttl_microseconds = wanted.ttl_microseconds, keep_until = wanted.keep_until,
        token_hash = wanted.token_hash
    WHERE key = wanted.key AND scope = wanted.scope;
END $$;

-- Such a request may have run under a key that is gone now, or will outlive its key.
CREATE OR REPLACE FUNCTION idempotency.check_timely(key text, scope text, issued_at timestamptz,
                                                    ttl bigint, moment timestamptz)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fault text := CASE
        WHEN idempotency.time_after(issued_at, ttl) <= moment
        THEN 'request is too old to tell whether it has run'
        WHEN idempotency.time_after(moment, ttl) <= issued_at THEN 'request is dated too far ahead' END;
BEGIN
    IF fault IS NULL THEN RETURN; END IF;
    RAISE USING ERRCODE = 'ID006', MESSAGE = fault, DETAIL = idempotency.name_key(key, scope),
                HINT = 'The argument issued_at must lie less than ttl from the server''s clock.';
END $$;

CREATE OR REPLACE FUNCTION idempotency.count_claim() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    most bigint := CASE WHEN NOT idempotency.is_set('idempotency.max_open_claims') THEN 512
                        ELSE idempotency.read_setting('idempotency.max_open_claims', '{"": 1}', 1, 1000000) END;
BEGIN
    IF set_config('idempotency_state.open_claims',
                  (idempotency.counter('idempotency_state.open_claims') + 1)::text, true)::integer > most THEN
        RAISE 'a transaction cannot hold more than % idempotency claims at once', most
            USING ERRCODE = 'program_limit_exceeded',
                  HINT = 'Finish each key before beginning the next, release the savepoints set between '
                         'a begin and its finish, use idem_once, or raise idempotency.max_open_claims.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.wanted_row(
    purpose text, key text, scope text, ttl bigint, issued_at timestamptz, fingerprint bytea,
    moment timestamptz)
RETURNS idempotency.key_store LANGUAGE sql STABLE
RETURN ROW(moment,
           CASE purpose WHEN 'claim' THEN '-infinity'
                        WHEN 'once' THEN idempotency.time_after(greatest(moment, issued_at), ttl) END,
           NULL, key, scope, fingerprint, NULL, NULL, NULL, NULL, NULL, NULL,
           CASE WHEN purpose <> 'once' OR idempotency.has_purge_duty(key, scope) THEN ttl END,
           CASE WHEN purpose <> 'once' THEN idempotency.time_after(issued_at, ttl) END,
           NULL, NULL)::idempotency.key_store;
