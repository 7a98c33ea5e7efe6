-- The SHORT WAY, on which the packages' HTTP guard begins a key with a fingerprint of its own making.
-- Released packages call short_begin, so its arguments and its answers are final.
--
-- A SHORT CLAIM writes no row. It is the key lock, a setting that has the terms, and a cursor that
-- refuses the commit, since the server runs a cursor WITH HOLD then. idem_finish inserts the completed
-- row. Only a transaction's first key can have one, under READ COMMITTED, if it has no row and no
-- rival in bulk. Every other case gets an ordinary claim.
--
-- It has only read the table, so whoever must wait for all claims locks that in ACCESS EXCLUSIVE mode.
-- A rollback does not reopen a cursor, so the caller must not finish in a later savepoint and undo that.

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

-- The work of idem_finish, if the short claim is on this key. Returns the expiry, and otherwise NULL.
CREATE OR REPLACE FUNCTION idempotency.short_finish(
    caller name, key text, response jsonb, scope text, response_status integer, response_body bytea,
    OUT expiry timestamptz)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    claim text[] := idempotency.short_claim();
    watch refcursor := 'idempotency_short';
    moment timestamptz := clock_timestamp();
    purges boolean := idempotency.has_purge_duty(key, scope);
BEGIN
    IF (claim[1] = key AND claim[2] = scope) IS NOT TRUE THEN RETURN; END IF;
    IF NOT idempotency.is_plainly_small(response, response_body) THEN
        PERFORM idempotency.check_size('response', response, response_body);
        purges := purges OR idempotency.json_size(response) + coalesce(length(response_body), 0) >= 65536;
    END IF;
    IF idempotency.is_plainly_allowed(caller) IS NOT TRUE THEN
        IF NOT idempotency.has_short_cursor() THEN PERFORM idempotency.check_rights(caller); END IF;
    END IF;

    expiry := idempotency.time_after(moment, claim[4]::bigint);
    INSERT INTO idempotency.key_store (created_at, expires_at, response_status, key, scope, fingerprint,
                                       response, response_body, ttl_microseconds)
    VALUES (moment, expiry, response_status, key, scope, claim[3]::bytea, response, response_body,
            CASE WHEN purges THEN 0::bigint END)
    ON CONFLICT ON CONSTRAINT key_store_pkey DO NOTHING;
    IF NOT FOUND OR set_config('idempotency_state.short_claim', '', true) IS NULL THEN
        RAISE 'idempotency key was stored by a transaction that did not take its lock'
            USING ERRCODE = 'serialization_failure', DETAIL = idempotency.name_key(key, scope),
                  HINT = 'Retry the transaction.';
    END IF;

    BEGIN
        CLOSE watch;
    EXCEPTION WHEN invalid_cursor_name THEN NULL; -- the work has run CLOSE ALL
    END;
END $$;
