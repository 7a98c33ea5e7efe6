-- Deciding whether a request runs, replays or waits. docs/protocol.md tells the protocol.

-- Raises the errors that a stored, unexpired key has for a request.
CREATE OR REPLACE FUNCTION idempotency.refuse_if_conflicting(stored idempotency.key_store,
                                                             fingerprint bytea)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF stored.expires_at = '-infinity' OR idempotency.is_leased_here(stored) THEN
        RAISE 'idempotency key is already begun in this transaction'
            USING ERRCODE = 'ID005', DETAIL = idempotency.name_key(stored.key, stored.scope),
                  HINT = CASE stored.expires_at
                      WHEN '-infinity'
                      THEN 'SELECT (idem_begin(...)).* calls the function once for each field. '
                           'Write SELECT * FROM idem_begin(...) instead.'
                      ELSE 'This transaction took the key''s lease. Commit it before the key is '
                           'begun again; a test that runs in one transaction never does. '
                           'SELECT (idem_begin(...)).* also begins the key again, once for each field.' END;
    ELSIF NOT idempotency.fingerprints_match(stored.fingerprint, fingerprint) THEN
        PERFORM idempotency.check_snapshot(stored.key, stored.scope);
        RAISE 'idempotency key was used with another request'
            USING ERRCODE = 'ID001',
                  DETAIL = format('%s It was first used at %s.',
                                  idempotency.name_key(stored.key, stored.scope), stored.created_at),
                  HINT = 'A retry must repeat its request. A new request needs a new key.';
    END IF;
END $$;

-- The decision of idem_begin, idem_once, idem_try and idem_recover. purpose is claim, lease, once, try
-- or recover. The durations are in microseconds.
CREATE OR REPLACE FUNCTION idempotency.decide(
    purpose text, key text, scope text, ttl bigint, wait bigint, lease bigint, issued_at timestamptz,
    fingerprint bytea, OUT result @schema@.idem_result)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    hash bigint := idempotency.key_hash(key, scope);
    started timestamptz := clock_timestamp();
    deadline timestamptz := CASE WHEN purpose IN ('once', 'try') THEN 'infinity'
                                 ELSE idempotency.time_after(started, coalesce(wait, 0)) END;
    stored idempotency.key_store;
    wanted idempotency.key_store;
    moment timestamptz;
    state text;
    seized boolean := false;
    inserted boolean;
    obstacle text; -- what has the key: another's key lock, a lock on its row, or a lease
    patience timestamptz;
    accepts_mismatch boolean := purpose = 'try';
BEGIN
    IF accepts_mismatch THEN purpose := 'once'; END IF;
    LOOP
        SELECT * INTO stored FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;
        IF (idempotency.short_claim())[1 : 2] = ARRAY[key, scope] THEN
            stored := idempotency.wanted_row('claim', key, scope, ttl, NULL, fingerprint, started);
        END IF;
        moment := clock_timestamp();
        state := idempotency.state_of(stored, moment);

        IF purpose = 'recover' THEN
            IF state NOT IN ('abandoned', 'interrupted') THEN RETURN; END IF;
            fingerprint := stored.fingerprint;
            ttl := coalesce(stored.ttl_microseconds, 0);
        ELSIF state NOT IN ('absent', 'expired') THEN
            IF purpose = 'once' AND state = 'completed' AND stored.created_at >= statement_timestamp() THEN
                PERFORM idempotency.refuse_if_rechecked();
            END IF;

            IF idempotency.fingerprints_match(stored.fingerprint, fingerprint) THEN
                IF state = 'completed' THEN
                    result := idempotency.describe('replay', stored);
                    RETURN;
                END IF;
            ELSIF accepts_mismatch AND state <> 'claimed' AND idempotency.is_leased_here(stored) IS NOT TRUE THEN
                result.outcome := 'mismatch';
                RETURN;
            END IF;
            PERFORM idempotency.refuse_if_conflicting(stored, fingerprint);
        END IF;

        IF state = 'leased' OR (state, purpose) = ('abandoned', 'once')
           OR state = 'interrupted' AND purpose <> 'recover' THEN
            obstacle := CASE WHEN idempotency.is_locked_by_other(hash) THEN 'key' ELSE 'lease' END;
        ELSIF state = 'absent' THEN
            obstacle := CASE WHEN NOT idempotency.try_lock_key(hash) THEN 'key' END;
        ELSIF NOT seized THEN
            obstacle := idempotency.seize_row(key, scope);
            seized := obstacle IS NULL;
            CONTINUE WHEN seized;
        END IF;

        IF obstacle IS NULL THEN
            wanted := idempotency.wanted_row(purpose, key, scope, ttl, issued_at, fingerprint, moment);
            IF lease IS NOT NULL THEN
                result.token := gen_random_uuid();
                wanted.token_hash := sha256(uuid_send(result.token));
                wanted.lease_expires_at := idempotency.time_after(moment, lease);
                wanted.lease_xid := pg_current_xact_id();
                wanted.finished_at := transaction_timestamp();
                result.lease_expires_at := wanted.lease_expires_at;
            END IF;

            IF state IN ('abandoned', 'interrupted') THEN
                wanted := idempotency.take_over(stored, wanted);
                EXIT;
            END IF;

            inserted := CASE WHEN state = 'expired' THEN idempotency.replace_row(wanted)
                             WHEN purpose <> 'once' AND idempotency.has_bulk_rival(hash)
                             THEN idempotency.insert_row_by(wanted, deadline)
                             ELSE idempotency.insert_row(wanted) END;
            IF inserted AND issued_at IS NOT NULL THEN
                PERFORM idempotency.check_timely(key, scope, issued_at, ttl, moment);
            END IF;
            EXIT WHEN inserted;
            result := NULL;
            CONTINUE WHEN NOT inserted;
            obstacle := 'insert';
        END IF;

        -- Without wait, a request still waits for one who has only locked or is deleting the row.
        patience := CASE WHEN obstacle = 'row' AND wait IS NULL AND NOT idempotency.has_bulk_rival(hash)
                         THEN 'infinity' ELSE deadline END;
        IF obstacle = 'lease' THEN PERFORM idempotency.check_snapshot(key, scope); END IF;
        IF (state, obstacle) = ('interrupted', 'lease') THEN
            result.outcome := state;
            RETURN;
        ELSIF clock_timestamp() >= patience OR purpose = 'once' AND obstacle = 'lease' THEN
            result.outcome := 'in_progress';
            result.lease_expires_at := CASE state WHEN 'leased' THEN stored.lease_expires_at END;
            RETURN;
        ELSIF obstacle = 'key' THEN
            PERFORM idempotency.await_key(key, scope, patience);
        ELSIF obstacle = 'row' THEN
            PERFORM idempotency.await_row(key, scope, patience);
        ELSIF obstacle = 'lease' THEN
            -- A lease's owner may be anywhere, so there is nothing to block on. The pause is a
            -- tenth of the wait so far, from 5 to 250 ms. It is given as a span, since a clock
            -- that went back would put a point in time far ahead.
            PERFORM pg_sleep(extract(epoch FROM least(
                patience, stored.lease_expires_at,
                moment + least(greatest((moment - started) / 10, '5 ms'), '250 ms')) - moment));
        END IF;
        obstacle := NULL;
    END LOOP;

    IF purpose = 'claim' THEN PERFORM idempotency.count_claim(); END IF;
    IF idempotency.is_set('citus.version') THEN PERFORM idempotency.refuse_local_keys(); END IF;
    result.outcome := 'new';
    result.attempt := coalesce(wanted.attempt, 1);
    result.checkpoint := wanted.checkpoint;
END $$;
