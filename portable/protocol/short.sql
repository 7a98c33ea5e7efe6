-- The SHORT WAY lets the packages begin a key with a fingerprint that they have computed themselves.
-- Released packages call short_begin and short_lease, so their arguments and answers are final.
--
-- An ordinary claim writes its row at the begin, and again at the finish. A SHORT CLAIM saves the first
-- write. In its place it has three things: the key lock, which keeps others out; a setting, which
-- remembers the fingerprint and the ttl for the finish; and a cursor WITH HOLD, which the server runs at
-- COMMIT and which then raises the error for an unfinished claim. Only a transaction's first key gets
-- one, and only under READ COMMITTED.
--
-- Two rules follow. A command that must wait for all claims has to lock the table in ACCESS EXCLUSIVE
-- mode, because a short claim has only read it. And a caller must not roll a finish back to a savepoint,
-- because that does not reopen the cursor.

CREATE OR REPLACE FUNCTION idempotency.short_cursor() RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'DECLARE idempotency_short NO SCROLL CURSOR WITH HOLD FOR SELECT idempotency.refuse_short_claim($1)';

-- The server checks the right to execute this when the cursor is declared, but runs it as whoever commits.
-- Unlike refuse_open_claim, it carries the claim for has_short_cursor, and does not advise a release.
CREATE OR REPLACE FUNCTION idempotency.refuse_short_claim(claim text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'cannot commit with an idempotency key that is begun but not finished'
        USING ERRCODE = 'ID004', DETAIL = idempotency.name_key((claim::text[])[1], (claim::text[])[2]),
              COLUMN = claim;
END $$;

-- The key, the scope, the fingerprint and the ttl, or NULL.
CREATE OR REPLACE FUNCTION idempotency.short_claim() RETURNS text[]
LANGUAGE sql STABLE RETURN nullif(current_setting('idempotency_state.short_claim', true), '')::text[];

-- Clears the setting, and gives the name of the cursor to close.
CREATE OR REPLACE FUNCTION idempotency.end_short_claim() RETURNS text
LANGUAGE sql RETURN set_config('idempotency_state.short_claim', '', true) || 'idempotency_short';

-- An entry point, which answers as idem_begin does. Its caller passes current_user.
CREATE OR REPLACE FUNCTION idempotency.short_begin(
    caller name, key text, fingerprint bytea, scope text, ttl interval, wait interval,
    OUT result @schema@.idem_result)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    ttl_microseconds bigint;
    wait_microseconds bigint;
    stored record;
BEGIN
    IF idempotency.needs_check(caller, key, scope) OR length(fingerprint) IS DISTINCT FROM 32
       OR idempotency.is_set('citus.version') THEN
        PERFORM idempotency.check_short_call(caller, key, fingerprint, scope);
    END IF;
    ttl_microseconds := coalesce(idempotency.duration(ttl, 'ttl'), idempotency.default_ttl());
    IF wait IS NOT NULL THEN wait_microseconds := idempotency.duration(wait, 'wait'); END IF;

    IF current_setting('transaction_isolation') = 'read committed' THEN
        SELECT s.fingerprint, s.expires_at, s.lease_expires_at, s.response, s.response_status,
               s.response_body, s.attempt
        INTO stored FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;

        IF FOUND THEN
            IF stored.fingerprint = fingerprint AND stored.lease_expires_at IS NULL
               AND stored.expires_at > clock_timestamp() THEN
                result := ROW('replay'::text, stored.response, stored.response_status, stored.response_body,
                              stored.expires_at, coalesce(stored.attempt, 1), NULL::uuid, NULL::timestamptz,
                              NULL::jsonb);
                RETURN;
            END IF;
        ELSIF idempotency.try_first_lock(idempotency.key_hash(key, scope)) THEN
            -- The lock's last holder may have committed since the first look.
            PERFORM FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;
            IF NOT FOUND THEN
                EXECUTE idempotency.short_cursor()
                USING set_config('idempotency_state.short_claim',
                                 ARRAY[key, scope, fingerprint::text, ttl_microseconds::text]::text, true);
                result := '(new,,,,,1,,,)';
                RETURN;
            END IF;
        END IF;
    ELSIF current_setting('transaction_isolation') = 'serializable'
          AND idempotency.claim_unread(key, scope, ttl_microseconds, fingerprint, 'claim') THEN
        result := '(new,,,,,1,,,)';
        RETURN;
    END IF;

    result := idempotency.decide('claim', key, scope, ttl_microseconds, wait_microseconds, NULL, NULL, fingerprint);
END $$;

-- An entry point, which answers as idem_begin does with a lease. The lease is an ordinary one.
CREATE OR REPLACE FUNCTION idempotency.short_lease(
    caller name, key text, fingerprint bytea, scope text, ttl interval, wait interval, lease interval,
    OUT result @schema@.idem_result)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    ttl_microseconds bigint;
    wait_microseconds bigint;
    lease_microseconds bigint;
BEGIN
    IF idempotency.needs_check(caller, key, scope) OR length(fingerprint) IS DISTINCT FROM 32
       OR lease IS NULL OR idempotency.is_set('citus.version') THEN
        PERFORM idempotency.check_short_call(caller, key, fingerprint, scope);
        IF lease IS NULL THEN PERFORM idempotency.refuse_argument('lease', 'must not be null'); END IF;
    END IF;
    ttl_microseconds := coalesce(idempotency.duration(ttl, 'ttl'), idempotency.default_ttl());
    wait_microseconds := idempotency.duration(wait, 'wait');
    lease_microseconds := idempotency.duration(lease, 'lease');

    PERFORM FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;
    IF NOT FOUND THEN
        result := idempotency.insert_lease(key, scope, ttl_microseconds, lease_microseconds, fingerprint);
        IF result.outcome IS NOT NULL THEN RETURN; END IF;
    END IF;
    result := idempotency.decide('lease', key, scope, ttl_microseconds, wait_microseconds, lease_microseconds,
                                 NULL, fingerprint);
END $$;

-- On Citus the key may belong to another node. The error is the one that a package gets from the C
-- edition, and makes it go back to idem_begin.
CREATE OR REPLACE FUNCTION idempotency.check_short_call(caller name, key text, fingerprint bytea, scope text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency.check_call('idem_begin', caller, key, scope);
    IF idempotency.is_set('citus.version') THEN
        RAISE 'a server with Citus has no short way' USING ERRCODE = 'undefined_function', HINT = 'Call idem_begin.';
    ELSIF length(fingerprint) IS DISTINCT FROM 32 THEN
        PERFORM idempotency.refuse_argument('fingerprint', 'must be 32 bytes long');
    END IF;
END $$;

-- A transaction may close its own claim under any role, but any role can write the setting. Only the
-- installer can have declared the cursor, whose error repeats the setting as it was.
CREATE OR REPLACE FUNCTION idempotency.has_short_cursor() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watch refcursor := 'idempotency_short';
    claim text;
BEGIN
    PERFORM FROM pg_cursors WHERE name = watch::text AND statement = idempotency.short_cursor();
    IF FOUND THEN MOVE watch; END IF;
    RETURN false;
EXCEPTION WHEN SQLSTATE 'ID004' THEN
    GET STACKED DIAGNOSTICS claim = COLUMN_NAME;
    RETURN claim = current_setting('idempotency_state.short_claim');
END $$;

-- The checks that most finishes of a short claim can do without. purges tells if the commit is to purge.
CREATE OR REPLACE FUNCTION idempotency.check_short_finish(
    caller name, key text, response jsonb, scope text, response_body bytea, OUT purges boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT idempotency.is_plainly_small(response, response_body) THEN
        PERFORM idempotency.check_size('response', response, response_body);
    END IF;
    IF idempotency.is_plainly_allowed(caller) IS NOT TRUE THEN
        IF NOT idempotency.has_short_cursor() THEN PERFORM idempotency.check_rights(caller); END IF;
    END IF;
    purges := idempotency.has_purge_duty(key, scope)
              OR idempotency.json_size(response) + coalesce(length(response_body), 0) >= 65536;
END $$;
