-- What a row of the key table means. README.md lists the columns that have a second meaning.
--
-- A CLAIM is a row whose expires_at is -infinity. It never commits (commit.sql), so only its own
-- transaction sees it.

-- The column token_hash has the token's digest, unless the lease is released, and then the MARKS:
-- s if the key is spent, and e if its ttl was extended.
CREATE OR REPLACE FUNCTION idempotency.marks(token_hash bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE RETURN coalesce(substr(token_hash, (length(token_hash) & 32) + 1), '');

CREATE OR REPLACE FUNCTION idempotency.has_mark(token_hash bytea, mark bytea) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN position(mark IN idempotency.marks(token_hash)) > 0;

-- Whether work is known to be done, so that the key must not be forgotten.
CREATE OR REPLACE FUNCTION idempotency.records_work(token_hash bytea, checkpoint jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN idempotency.has_mark(token_hash, 's') OR checkpoint IS NOT NULL;

-- A row of NULLs, which read_row gives for no row, is absent.
CREATE OR REPLACE FUNCTION idempotency.state_of(stored idempotency.key_store, moment timestamptz)
RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN (stored).created_at IS NULL THEN 'absent'
            WHEN (stored).expires_at = '-infinity' THEN 'claimed'
            WHEN (stored).expires_at <= moment THEN 'expired'
            WHEN (stored).lease_expires_at IS NULL THEN 'completed'
            WHEN length((stored).token_hash) >= 32 AND (stored).lease_expires_at > moment THEN 'leased'
            WHEN idempotency.has_mark((stored).token_hash, 's') THEN 'interrupted'
            ELSE 'abandoned' END;

CREATE OR REPLACE FUNCTION idempotency.is_leased_here(stored idempotency.key_store) RETURNS boolean
LANGUAGE sql STABLE
RETURN (stored).lease_xid = pg_current_xact_id_if_assigned()
   AND (stored).finished_at = transaction_timestamp();

CREATE OR REPLACE FUNCTION idempotency.read_row(key text, scope text, OUT stored idempotency.key_store)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
    SELECT * INTO stored FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope;
END $$;

CREATE OR REPLACE FUNCTION idempotency.describe(outcome text, stored idempotency.key_store)
RETURNS @schema@.idem_result LANGUAGE sql IMMUTABLE
RETURN ROW(outcome, (stored).response, (stored).response_status, (stored).response_body,
           (stored).expires_at, coalesce((stored).attempt, 1), NULL, (stored).lease_expires_at,
           (stored).checkpoint)::@schema@.idem_result;

-- The detail of every error in class ID.
CREATE OR REPLACE FUNCTION idempotency.name_key(key text, scope text) RETURNS text
LANGUAGE sql STABLE RETURN format('The key is "%s" in scope "%s".', key, scope);

-- Above READ COMMITTED a query sees the key as it once was. This raises the server's serialization
-- failure if the key has been written since, before a caller is told to give up or to wait.
CREATE OR REPLACE FUNCTION idempotency.check_snapshot(key text, scope text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    -- On a busy server, the statement's timer starts a little after the statement.
    started timestamptz := clock_timestamp() - interval '100 ms';
BEGIN
    -- Whoever has the key lock would only make the insert wait.
    IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted')
       OR idempotency.is_locked_by_other(idempotency.key_hash(key, scope)) THEN
        RETURN;
    END IF;

    BEGIN
        PERFORM set_config('lock_timeout', '1', true);
        INSERT INTO idempotency.key_store (created_at, key, scope, fingerprint)
        VALUES ('epoch', key, scope, '') ON CONFLICT ON CONSTRAINT key_store_pkey DO NOTHING;
        IF NOT FOUND THEN
            PERFORM FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope
            FOR SHARE SKIP LOCKED;
        END IF;
        RAISE SQLSTATE 'ID000';
    EXCEPTION
        WHEN SQLSTATE 'ID000' THEN NULL;
        WHEN lock_not_available THEN PERFORM idempotency.pass_on_timeout(started);
    END;
END $$;
