-- The entry points of idem_begin, idem_once, idem_try and idem_lookup.
--
-- An ENTRY POINT is a function that api.sql calls. It runs as the installer, and so pins its
-- search_path, which the functions below it inherit. It also forbids sequential scans: a plan that
-- was cached while the table was empty would otherwise last while it fills.

-- Under SERIALIZABLE, looking for an absent key locks its page of the index, and two requests whose
-- keys share a page would fail each other. So this tries the insert first. False leaves no trace.
CREATE OR REPLACE FUNCTION idempotency.claim_unread(key text, scope text, ttl bigint, fingerprint bytea,
                                                    purpose text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF idempotency.try_first_lock(idempotency.key_hash(key, scope))
       AND idempotency.insert_row_by(
           idempotency.wanted_row(purpose, key, scope, ttl, NULL, fingerprint,
                                  CASE purpose WHEN 'claim' THEN '-infinity' ELSE clock_timestamp() END),
           '-infinity') THEN
        IF purpose = 'claim' THEN PERFORM idempotency.count_claim(); END IF;
        PERFORM idempotency.refuse_local_keys();
        RETURN true;
    END IF;
    RAISE SQLSTATE 'ID000';
EXCEPTION WHEN SQLSTATE 'ID000' THEN
    RETURN false;
END $$;

-- PL/pgSQL prepares every expression anew in every transaction, at a cost that grows with its size.
-- So a replay and a transaction's first new key have short cuts past decide.
--
-- The name is not begin, which psql would take for the start of a block when it restores a dump.
CREATE OR REPLACE FUNCTION idempotency.begin_key(
    caller name, key text, request jsonb, scope text, ttl interval, wait interval, lease interval,
    request_body bytea, issued_at timestamptz, OUT result @schema@.idem_result)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    ttl_microseconds bigint;
    wait_microseconds bigint;
    lease_microseconds bigint;
    digest bytea;
    hash bigint;
    stored record;
BEGIN
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_call('idem_begin', caller, key, scope);
    END IF;
    ttl_microseconds := coalesce(idempotency.duration(ttl, 'ttl'), idempotency.default_ttl());
    IF wait IS NOT NULL OR lease IS NOT NULL OR issued_at IS NOT NULL THEN
        wait_microseconds := idempotency.duration(wait, 'wait');
        lease_microseconds := idempotency.duration(lease, 'lease');
        issued_at := idempotency.finite(issued_at);
    END IF;
    digest := idempotency.fingerprint(request, request_body);

    IF current_setting('transaction_isolation') = 'serializable' AND lease IS NULL AND issued_at IS NULL
       AND idempotency.claim_unread(key, scope, ttl_microseconds, digest, 'claim') THEN
        result := '(new,,,,,1,,,)';
        RETURN;
    END IF;

    SELECT s.fingerprint, s.expires_at, s.lease_expires_at, s.response, s.response_status,
           s.response_body, s.attempt
    INTO stored FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;

    IF FOUND THEN
        IF stored.fingerprint = digest AND stored.lease_expires_at IS NULL
           AND stored.expires_at > clock_timestamp() THEN
            result := ROW('replay'::text, stored.response, stored.response_status, stored.response_body,
                          stored.expires_at, coalesce(stored.attempt, 1), NULL::uuid, NULL::timestamptz,
                          NULL::jsonb);
            RETURN;
        END IF;
    ELSIF lease IS NOT NULL THEN
        IF issued_at IS NULL AND NOT idempotency.is_set('citus.version') THEN
            result := idempotency.insert_lease(key, scope, ttl_microseconds, lease_microseconds, digest);
            IF result.outcome IS NOT NULL THEN RETURN; END IF;
        END IF;
    ELSE
        hash := idempotency.key_hash(key, scope);
        IF issued_at IS NULL AND idempotency.try_first_lock(hash) THEN
            INSERT INTO idempotency.key_store (created_at, expires_at, key, scope, fingerprint, ttl_microseconds)
            VALUES ('-infinity', '-infinity', key, scope, digest, ttl_microseconds)
            ON CONFLICT ON CONSTRAINT key_store_pkey DO NOTHING;
            IF FOUND AND set_config('idempotency_state.open_claims', '1', true) IS NOT NULL THEN
                IF idempotency.is_set('citus.version') THEN PERFORM idempotency.refuse_local_keys(); END IF;
                result := '(new,,,,,1,,,)';
                RETURN;
            END IF;
        END IF;
    END IF;

    result := idempotency.decide(CASE WHEN lease IS NULL THEN 'claim' ELSE 'lease' END, key, scope,
                                 ttl_microseconds, wait_microseconds, lease_microseconds, issued_at, digest);
END $$;

-- The entry point of idem_once and idem_try, which purpose tells apart. It answers as idem_try does.
-- The cost puts a call after the other filters of its condition.
CREATE OR REPLACE FUNCTION idempotency.take_once(
    caller name, purpose text, key text, request jsonb, scope text, ttl interval, issued_at timestamptz,
    OUT outcome text)
LANGUAGE plpgsql COST 1000 SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    ttl_microseconds bigint;
    digest bytea;
    checked boolean; -- an assignment costs less than PERFORM
BEGIN
    purpose := CASE purpose WHEN 'try' THEN 'try' ELSE 'once' END;
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_call('idem_' || purpose, caller, key, scope);
    END IF;
    ttl_microseconds := coalesce(idempotency.duration(ttl, 'ttl'), idempotency.default_ttl());
    issued_at := idempotency.finite(issued_at);
    digest := idempotency.fingerprint(request, NULL);
    IF current_setting('transaction_isolation') = 'serializable' AND issued_at IS NULL
       AND idempotency.claim_unread(key, scope, ttl_microseconds, digest, 'once') THEN
        outcome := 'new';
    ELSE
        outcome := (idempotency.decide(purpose, key, scope, ttl_microseconds, NULL, NULL, issued_at, digest)).outcome;
    END IF;

    IF outcome = 'new' THEN
        checked := idempotency.check_loop(key, scope);
    ELSIF outcome IN ('in_progress', 'interrupted') THEN
        RAISE 'idempotency key is leased or abandoned'
            USING ERRCODE = 'ID002', DETAIL = idempotency.name_key(key, scope),
                  HINT = 'Its work may be half done. Use idem_begin to wait for the key or to take it over.';
    END IF;
END $$;

-- citus/route_template.sql says why these two name a collation.
CREATE OR REPLACE FUNCTION idempotency.once(
    caller name, key text, request jsonb, scope text, ttl interval, issued_at timestamptz)
RETURNS boolean LANGUAGE sql
RETURN idempotency.take_once(caller COLLATE "default", 'once', key, request, scope, ttl, issued_at) = 'new';

CREATE OR REPLACE FUNCTION idempotency.try(
    caller name, key text, request jsonb, scope text, ttl interval, issued_at timestamptz)
RETURNS text LANGUAGE sql
RETURN idempotency.take_once(caller COLLATE "default", 'try', key, request, scope, ttl, issued_at);

CREATE OR REPLACE FUNCTION idempotency.lookup(caller name, key text, scope text,
                                              OUT result @schema@.idem_result)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    taken boolean;
    stored idempotency.key_store;
    state text;
BEGIN
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_call(NULL, caller, key, scope);
    END IF;

    -- Asked first: a lock turns into a committed row, and the other order could miss both.
    taken := idempotency.is_locked_by_other(idempotency.key_hash(key, scope))
             OR (idempotency.short_claim())[1 : 2] = ARRAY[key, scope];
    stored := idempotency.read_row(key, scope);
    IF stored.expires_at = '-infinity' THEN
        taken := true;
        stored := CASE WHEN stored.response IS NOT NULL THEN jsonb_populate_record(stored, stored.response) END;
    END IF;

    state := idempotency.state_of(stored, clock_timestamp());
    IF state NOT IN ('absent', 'expired') THEN result := idempotency.describe(state, stored); END IF;
    result.outcome := CASE WHEN state = 'completed' THEN state
                           WHEN state = 'leased' OR taken THEN 'in_progress'
                           WHEN state IN ('abandoned', 'interrupted') THEN state
                           ELSE 'absent' END;
END $$;
