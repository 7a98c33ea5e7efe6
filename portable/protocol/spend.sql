-- Spending a lease with a transaction's writes, or forgetting it for lack of any.
--
-- A spend has the key's row until its transaction ends. A takeover and a forget both need that row,
-- so each of them either fences the spend or learns whether it committed.

-- Whether this transaction has locked a lasting relation as only a writer needs to.
CREATE OR REPLACE FUNCTION idempotency.holds_write_lock() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_locks
                   WHERE pid = pg_backend_pid() AND locktype = 'relation'
                     AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'SIReadLock')
                     AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation AND relpersistence = 't'));
END $$;

-- Whether a commit now could make work last. A read-only transaction gets an id for a temporary
-- table, but it may also have written before it became read-only. citus/commit.sql replaces this.
CREATE OR REPLACE FUNCTION idempotency.has_written() RETURNS boolean
LANGUAGE sql
RETURN pg_current_xact_id_if_assigned() IS NOT NULL
   AND (current_setting('transaction_read_only') = 'off' OR idempotency.holds_write_lock());

CREATE OR REPLACE FUNCTION idempotency.spend(caller name, key text, scope text, token uuid, force boolean)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    stored idempotency.key_store;
BEGIN
    -- The short cut, for a lease that has no mark, and whose row nobody has locked.
    IF force IS NOT NULL AND current_setting('transaction_read_only') = 'off' THEN
        UPDATE idempotency.key_store AS s SET token_hash = s.token_hash || 's'
        WHERE s.key = key AND s.scope = scope AND s.xmax = '0' AND s.token_hash = sha256(uuid_send(token));
        IF FOUND THEN RETURN idempotency.try_lock_key(idempotency.key_hash(key, scope)) IS NOT NULL; END IF;
    END IF;

    IF force IS NULL THEN PERFORM idempotency.refuse_argument('force', 'must not be null'); END IF;
    PERFORM idempotency.check_closing('idem_spend', caller, key, scope, token);

    -- A row that is spent already is only locked, to keep a recovery out until the commit.
    stored := idempotency.lock_own_lease('spend', caller, key, scope, token);
    IF NOT idempotency.has_mark(stored.token_hash, 's') THEN
        UPDATE idempotency.key_store AS s SET token_hash = s.token_hash || 's' WHERE s.key = key AND s.scope = scope;
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION idempotency.forget(caller name, key text, scope text, token uuid)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    stored idempotency.key_store;
BEGIN
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_closing('idem_forget', caller, key, scope, token);
    END IF;

    stored := idempotency.lock_own_lease('forget', caller, key, scope, token);
    IF stored.key IS NULL OR idempotency.records_work(stored.token_hash, stored.checkpoint) THEN RETURN false; END IF;
    DELETE FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;
    RETURN true;
END $$;
