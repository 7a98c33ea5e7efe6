-- What the owner of a key can do with it: finish, checkpoint, extend, release.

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
    attempt integer;
    is_locked boolean; -- an assignment costs less than PERFORM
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

    -- The short cut, for a lease whose row nobody has locked, and whose expiry cannot overflow.
    IF token IS NOT NULL THEN
        IF current_setting('transaction_read_only') = 'off' AND idempotency.is_plainly_small(response, response_body) THEN
            moment := clock_timestamp();
            UPDATE idempotency.key_store AS s
            SET finished_at = moment, response = response, response_status = response_status,
                response_body = response_body, ttl_microseconds = NULL, lease_expires_at = NULL,
                lease_xid = NULL, keep_until = NULL, token_hash = NULL, checkpoint = NULL,
                expires_at = greatest((moment AT TIME ZONE interval '0' + s.ttl_microseconds * interval '1 microsecond')
                                      AT TIME ZONE interval '0', s.keep_until)
            WHERE s.key = key AND s.scope = scope AND s.xmax = '0' AND s.ttl_microseconds < 1000000000000000000
              AND substr(s.token_hash, 1, 32) = sha256(uuid_send(token))
            RETURNING s.expires_at, coalesce(s.attempt, 1) INTO expiry, attempt;
            IF FOUND THEN
                is_locked := idempotency.try_lock_key(idempotency.key_hash(key, scope));
                result := ROW('new'::text, response, response_status, response_body, expiry, attempt, NULL::uuid,
                              NULL::timestamptz, NULL::jsonb);
                RETURN;
            END IF;
        END IF;
    -- The short cut, for a transaction's only open claim if it has taken nothing over.
    ELSIF current_setting('idempotency_state.open_claims', true) = '1'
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
        PERFORM idempotency.check_stranger(caller, key, scope), idempotency.refuse_stranger(key, scope, token);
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
        PERFORM idempotency.check_closing('idem_checkpoint', caller, key, scope, token);
    END IF;
    renewal := idempotency.duration(lease, 'lease');
    IF NOT idempotency.is_plainly_small(checkpoint, NULL) THEN
        PERFORM idempotency.check_size('checkpoint', checkpoint, NULL);
    END IF;

    stored := idempotency.lock_own_lease('checkpoint', caller, key, scope, token);
    lease_end := coalesce(idempotency.time_after(clock_timestamp(), renewal), stored.lease_expires_at);
    UPDATE idempotency.key_store AS s
    SET checkpoint = coalesce(checkpoint, s.checkpoint), lease_expires_at = lease_end
    WHERE s.key = key AND s.scope = scope;
    RETURN lease_end;
END $$;

CREATE OR REPLACE FUNCTION idempotency.extend(caller name, key text, ttl interval, scope text, token uuid)
RETURNS interval
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    in_force bigint;
    stored idempotency.key_store;
BEGIN
    PERFORM idempotency.check_closing('idem_extend', caller, key, scope, token);
    IF ttl IS NULL THEN PERFORM idempotency.refuse_argument('ttl', 'must not be null'); END IF;
    in_force := idempotency.duration(ttl, 'ttl');

    stored := idempotency.lock_own_lease('extend', caller, key, scope, token);
    in_force := greatest(in_force, stored.ttl_microseconds);
    IF NOT idempotency.has_mark(stored.token_hash, 'e') THEN stored.token_hash := stored.token_hash || 'e'; END IF;
    UPDATE idempotency.key_store AS s SET ttl_microseconds = in_force, token_hash = stored.token_hash
    WHERE s.key = key AND s.scope = scope;
    RETURN justify_hours(in_force * interval '1 microsecond');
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
        PERFORM idempotency.check_stranger(caller, key, scope);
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
        stored.token_hash := nullif(idempotency.marks(stored.token_hash), '');
        stored.lease_xid := NULL;
        stored.finished_at := NULL;

        IF NOT idempotency.records_work(stored.token_hash, stored.checkpoint) THEN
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
