-- Telling whether the caller owns a key, and holding its lease still.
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
            ELSE substr((stored).token_hash, 1, 32) = sha256(uuid_send(token)) END IS TRUE;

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

-- A caller that seems a stranger may only have an old snapshot, and should then retry. But a role
-- without the grant must not learn from a wrong token that a key has changed.
CREATE OR REPLACE FUNCTION idempotency.check_stranger(caller name, key text, scope text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF idempotency.is_allowed(caller) THEN PERFORM idempotency.check_snapshot(key, scope); END IF;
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

-- As lock_own_row, for an action that needs a lease. Only a forget takes a stranger without an error.
CREATE OR REPLACE FUNCTION idempotency.lock_own_lease(action text, caller name, key text, scope text, token uuid,
                                                      OUT stored idempotency.key_store)
LANGUAGE plpgsql AS $$
BEGIN
    stored := idempotency.lock_own_row(key, scope, token);
    IF stored.key IS NULL THEN
        PERFORM idempotency.check_stranger(caller, key, scope);
        IF action <> 'forget' THEN PERFORM idempotency.refuse_stranger(key, scope, token); END IF;
    ELSIF stored.expires_at = '-infinity' THEN
        RAISE 'cannot % a key that was begun without a lease', action
            USING ERRCODE = 'invalid_parameter_value', DETAIL = idempotency.name_key(key, scope),
                  HINT = 'Pass the argument lease to idem_begin.';
    END IF;
END $$;

-- As check_call. A token is a right of its own, and a transaction may close its own claim under any role.
CREATE OR REPLACE FUNCTION idempotency.check_closing(writer text, caller name, key text, scope text, token uuid)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF token IS NULL AND (writer NOT IN ('idem_finish', 'idem_release')
                          OR (idempotency.read_row(key, scope)).expires_at IS DISTINCT FROM '-infinity') THEN
        PERFORM idempotency.check_rights(caller);
    END IF;
    PERFORM idempotency.check_writable(writer), idempotency.check_key(key, scope);
END $$;
