-- What the owner of a key can do with it: finish, checkpoint, release.
--
-- The owner is the transaction with an open claim, or else whoever shows the lease's token, or the
-- transaction that took that lease. A lease is checked under the lock of its row, which fences a
-- former owner.

-- This spells out is_leased_here. Citus cannot order two SQL functions on the row of which one calls
-- the other.
CREATE OR REPLACE FUNCTION idempotency.is_owner(stored idempotency.key_store, token uuid)
RETURNS boolean LANGUAGE sql STABLE
RETURN CASE WHEN token IS NULL
            THEN (stored).expires_at = '-infinity'
                 OR (stored).lease_xid = pg_current_xact_id_if_assigned()
                    AND (stored).finished_at = transaction_timestamp()
            ELSE (stored).token_hash = sha256(uuid_send(token)) END IS TRUE;

-- The key's row, locked, if the caller owns the key. A stranger neither waits nor locks.
CREATE OR REPLACE FUNCTION idempotency.lock_own_row(key text, scope text, token uuid)
RETURNS idempotency.key_store LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    stored idempotency.key_store;
BEGIN
    LOOP
        stored := idempotency.read_row(key, scope);
        IF NOT idempotency.is_owner(stored, token) THEN
            PERFORM idempotency.check_snapshot(key, scope);
            RETURN NULL;
        ELSIF token IS NULL OR idempotency.is_leased_here(stored) THEN
            RETURN stored; -- this transaction wrote it
        END IF;

        SELECT * INTO stored FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope
        FOR UPDATE SKIP LOCKED;
        IF idempotency.is_owner(stored, token) THEN
            -- This only tells others that the key is being written, so it may fail.
            PERFORM idempotency.try_lock_key(idempotency.key_hash(key, scope));
            RETURN stored;
        END IF;

        -- A transaction that ends lets go of its rows before its key locks. Were we woken by the
        -- row, we would often find the key lock still taken, and have to write without it.
        PERFORM idempotency.await_unlocked_key(idempotency.key_hash(key, scope));
        PERFORM idempotency.await_row(key, scope, 'infinity');
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idempotency.refuse_stranger(key text, scope text, token uuid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'idempotency key is not owned by the caller'
        USING ERRCODE = 'ID003', DETAIL = idempotency.name_key(key, scope),
              HINT = CASE WHEN token IS NOT NULL
                  THEN 'The token is wrong, or the key has been finished, released, taken over or '
                       'deleted. idem_lookup tells what became of it.'
                  ELSE 'Go on only if idem_begin answered "new", and finish once, with the same scope, '
                       'in the same transaction. After a commit, a leased key needs its token.' END;
END $$;

-- A transaction may close its own claim under any role.
CREATE OR REPLACE FUNCTION idempotency.check_closing(writer text, caller name, key text, scope text, token uuid)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF token IS NOT NULL OR (idempotency.read_row(key, scope)).expires_at IS DISTINCT FROM '-infinity' THEN
        PERFORM idempotency.check_rights(caller);
    END IF;
    PERFORM idempotency.check_writable(writer), idempotency.check_key(key, scope);
END $$;

CREATE OR REPLACE FUNCTION idempotency.uncount_claim() RETURNS text
LANGUAGE sql
RETURN set_config('idempotency_state.open_claims',
                  (idempotency.counter('idempotency_state.open_claims') - 1)::text, true);

CREATE OR REPLACE FUNCTION idempotency.finish(
    caller name, key text, response jsonb, scope text, response_status integer, response_body bytea,
    token uuid, OUT result @schema@.idem_result)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    claim text[] := idempotency.short_claim();
    watch refcursor;
    purges boolean;
    stored idempotency.key_store;
    moment timestamptz;
    expiry timestamptz;
    place tid;
BEGIN
    -- The claim of short.sql. It is finished here, because one more call of a function would show.
    IF claim[1] = key AND claim[2] = scope AND token IS NULL THEN
        IF (idempotency.is_plainly_small(response, response_body) AND idempotency.is_plainly_allowed(caller)
            AND NOT idempotency.has_purge_duty(key, scope)) IS NOT TRUE THEN
            purges := idempotency.check_short_finish(caller, key, response, scope, response_body);
        END IF;
        moment := clock_timestamp();
        expiry := idempotency.time_after(moment, claim[4]::bigint);
        INSERT INTO idempotency.key_store (created_at, expires_at, response_status, key, scope, fingerprint,
                                           response, response_body, ttl_microseconds)
        VALUES (moment, expiry, response_status, key, scope, claim[3]::bytea, response, response_body,
                CASE WHEN purges THEN 0::bigint END)
        ON CONFLICT ON CONSTRAINT key_store_pkey DO NOTHING;
        IF NOT FOUND THEN
            RAISE 'idempotency key was stored by a transaction that did not take its lock'
                USING ERRCODE = 'serialization_failure', DETAIL = idempotency.name_key(key, scope),
                      HINT = 'Retry the transaction.';
        END IF;
        watch := idempotency.end_short_claim();
        BEGIN
            CLOSE watch;
        EXCEPTION WHEN invalid_cursor_name THEN NULL; -- the work has run CLOSE ALL
        END;
        result := ROW('new'::text, response, response_status, response_body, expiry, 1, NULL::uuid,
                      NULL::timestamptz, NULL::jsonb);
        RETURN;
    END IF;

    -- The short cut, for a transaction's only open claim if it has taken nothing over.
    IF current_setting('idempotency_state.open_claims', true) = '1' AND token IS NULL
       AND NOT idempotency.is_set('idempotency_state.unread_claim')
       AND current_setting('transaction_read_only') = 'off'
       AND idempotency.is_plainly_small(response, response_body) THEN
        moment := clock_timestamp();
        UPDATE idempotency.key_store AS s
        SET created_at = moment, response = response, response_status = response_status,
            response_body = response_body, ttl_microseconds = NULL,
            expires_at = (moment AT TIME ZONE interval '0' + s.ttl_microseconds * interval '1 microsecond')
                         AT TIME ZONE interval '0'
        WHERE s.key = key AND s.scope = scope AND s.created_at = '-infinity'
        RETURNING s.expires_at INTO expiry;
        IF FOUND AND set_config('idempotency_state.open_claims', '0', true) IS NOT NULL THEN
            result := ROW('new'::text, response, response_status, response_body, expiry, 1, NULL::uuid,
                          NULL::timestamptz, NULL::jsonb);
            RETURN;
        END IF;
    END IF;

    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_closing('idem_finish', caller, key, scope, token);
    END IF;
    IF NOT idempotency.is_plainly_small(response, response_body) THEN
        PERFORM idempotency.check_size('response', response, response_body);
    END IF;

    -- The claim of claim_unread is found by its place, since a search of the index would lock a page.
    place := nullif(current_setting('idempotency_state.unread_claim', true), '');
    IF place IS NOT NULL AND token IS NULL THEN
        SELECT * INTO stored FROM idempotency.key_store AS s
        WHERE s.ctid = place AND (s.key = key) IS TRUE AND s.scope = scope AND s.created_at = '-infinity';
    END IF;
    IF stored.key IS NULL THEN
        place := NULL;
        stored := idempotency.lock_own_row(key, scope, token);
    END IF;

    IF stored.key IS NULL THEN
        PERFORM idempotency.refuse_stranger(key, scope, token);
    ELSIF stored.expires_at = '-infinity' THEN
        PERFORM idempotency.uncount_claim();
    END IF;

    moment := clock_timestamp();
    stored.expires_at := greatest(idempotency.time_after(moment, coalesce(stored.ttl_microseconds, 0)),
                                  stored.keep_until);
    -- A large response fires the trigger of commit.sql, to purge its share.
    stored.ttl_microseconds := CASE WHEN idempotency.json_size(response) + coalesce(length(response_body), 0) >= 65536
                                    THEN 0 END;
    IF place IS NOT NULL THEN
        UPDATE idempotency.key_store AS s
        SET created_at = moment, expires_at = stored.expires_at, response = response,
            response_status = response_status, response_body = response_body,
            ttl_microseconds = stored.ttl_microseconds, fingerprint = s.fingerprint
        WHERE s.ctid = place AND s.scope = scope;
    ELSE
        UPDATE idempotency.key_store AS s
        SET created_at = CASE WHEN s.lease_expires_at IS NULL THEN moment ELSE s.created_at END,
            finished_at = CASE WHEN s.lease_expires_at IS NOT NULL THEN moment END,
            expires_at = stored.expires_at, response = response, response_status = response_status,
            response_body = response_body, ttl_microseconds = stored.ttl_microseconds,
            fingerprint = s.fingerprint, lease_expires_at = NULL, lease_xid = NULL, keep_until = NULL,
            token_hash = NULL, checkpoint = NULL
        WHERE s.key = key AND s.scope = scope;
    END IF;

    result := ROW('new'::text, response, response_status, response_body, stored.expires_at,
                  coalesce(stored.attempt, 1), NULL::uuid, NULL::timestamptz, NULL::jsonb);
END $$;

CREATE OR REPLACE FUNCTION idempotency.checkpoint(
    caller name, key text, checkpoint jsonb, scope text, lease interval, token uuid)
RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    renewal bigint;
    stored idempotency.key_store;
    lease_end timestamptz;
BEGIN
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_call('idem_checkpoint', caller, key, scope);
    END IF;
    renewal := idempotency.duration(lease, 'lease');
    IF NOT idempotency.is_plainly_small(checkpoint, NULL) THEN
        PERFORM idempotency.check_size('checkpoint', checkpoint, NULL);
    END IF;

    stored := idempotency.lock_own_row(key, scope, token);
    IF stored.key IS NULL THEN
        PERFORM idempotency.refuse_stranger(key, scope, token);
    ELSIF stored.expires_at = '-infinity' THEN
        RAISE 'cannot checkpoint a key that was begun without a lease'
            USING ERRCODE = 'invalid_parameter_value', DETAIL = idempotency.name_key(key, scope),
                  HINT = 'Pass the argument lease to idem_begin.';
    END IF;

    lease_end := coalesce(idempotency.time_after(clock_timestamp(), renewal), stored.lease_expires_at);
    UPDATE idempotency.key_store AS s
    SET checkpoint = coalesce(checkpoint, s.checkpoint), lease_expires_at = lease_end
    WHERE s.key = key AND s.scope = scope;
    RETURN lease_end;
END $$;

CREATE OR REPLACE FUNCTION idempotency.release(caller name, key text, scope text, token uuid)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    stored idempotency.key_store;
    moment timestamptz;
BEGIN
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_closing('idem_release', caller, key, scope, token);
    END IF;

    stored := idempotency.lock_own_row(key, scope, token);
    IF stored.key IS NULL THEN
        RETURN false;
    ELSIF stored.expires_at = '-infinity' THEN
        PERFORM idempotency.uncount_claim();
        IF stored.response IS NULL THEN
            DELETE FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;
            RETURN true;
        END IF;
        stored := jsonb_populate_record(stored, stored.response); -- the abandoned key, as it was
    ELSE
        moment := clock_timestamp();
        stored.lease_expires_at := least(stored.lease_expires_at, moment);
        stored.token_hash := NULL;
        stored.lease_xid := NULL;
        stored.finished_at := NULL;

        -- A checkpoint records outside work, which must not be forgotten.
        IF stored.checkpoint IS NULL THEN
            stored.expires_at := greatest(
                idempotency.time_after(moment, coalesce(stored.ttl_microseconds, 0)), stored.keep_until);
        END IF;
    END IF;

    UPDATE idempotency.key_store AS s
    SET expires_at = stored.expires_at, response = NULL, attempt = stored.attempt,
        finished_at = stored.finished_at, lease_expires_at = stored.lease_expires_at,
        lease_xid = stored.lease_xid, ttl_microseconds = stored.ttl_microseconds,
        keep_until = stored.keep_until, token_hash = stored.token_hash
    WHERE s.key = key AND s.scope = scope;
    RETURN true;
END $$;
