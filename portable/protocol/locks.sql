-- How a transaction shows that it has a key, and how others wait for it.
--
-- The row alone keeps a key exclusive. But nobody can see an uncommitted row, only wait for it. So a
-- writer also takes the KEY LOCK, an advisory lock on the key's hash, and others answer
-- in_progress at once when they find it taken.
--
-- Such a lock lasts until the transaction ends, and the server's lock table is small. After 32 keys
-- a transaction therefore goes on IN BULK: it takes one of 16 shared BULK LOCKS in place of the key
-- lock. Whoever finds a key's bulk lock taken cannot trust the key lock, and inserts with a timeout.
-- Each side takes its own lock before it looks at the other's, so one of them sees the other.

CREATE OR REPLACE FUNCTION idempotency.key_hash(key text, scope text) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN hashtextextended(key, hashtextextended(scope, 0));

-- These two look at a lock by taking it for an instant. No cancel can come between the two calls of
-- one expression. A shared try also fails on the caller's own lock if somebody is queued for it.
CREATE OR REPLACE FUNCTION idempotency.is_locked_by_other(hash bigint) RETURNS boolean
LANGUAGE sql
RETURN NOT (pg_try_advisory_lock_shared(hash) AND pg_advisory_unlock_shared(hash)
            OR pg_try_advisory_lock(hash) AND pg_advisory_unlock(hash));

CREATE OR REPLACE FUNCTION idempotency.has_bulk_rival(hash bigint) RETURNS boolean
LANGUAGE sql
RETURN NOT (pg_try_advisory_lock(hashtext('idempotency'), (hash & 15)::integer)
            AND pg_advisory_unlock(hashtext('idempotency'), (hash & 15)::integer));

-- False if another transaction has the key lock.
CREATE OR REPLACE FUNCTION idempotency.try_lock_key(hash bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    locks integer := idempotency.counter('idempotency_state.key_locks');
BEGIN
    IF locks >= 32 THEN
        RETURN pg_advisory_xact_lock_shared(hashtext('idempotency'), (hash & 15)::integer) IS NOT NULL
               AND NOT idempotency.is_locked_by_other(hash);
    END IF;

    -- The lock may be busy only because somebody is looking at it.
    FOR try IN 1 .. 1000 LOOP
        IF pg_try_advisory_xact_lock(hash) THEN
            RETURN set_config('idempotency_state.key_locks', (locks + 1)::text, true) IS NOT NULL;
        END IF;
        EXIT WHEN idempotency.is_locked_by_other(hash);
        PERFORM pg_sleep(0.001);
    END LOOP;
    RETURN false;
END $$;

-- The short cut of try_lock_key for a transaction's first key. True if an insert cannot wait.
CREATE OR REPLACE FUNCTION idempotency.try_first_lock(hash bigint) RETURNS boolean
LANGUAGE sql
RETURN NOT idempotency.is_set('idempotency_state.key_locks') AND pg_try_advisory_xact_lock(hash)
   AND set_config('idempotency_state.key_locks', '1', true) IS NOT NULL
   AND NOT idempotency.has_bulk_rival(hash);

-- A wait with no deadline keeps the caller's lock_timeout. The caller of this undoes it.
CREATE OR REPLACE FUNCTION idempotency.bound_lock_waits(deadline timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF deadline = 'infinity' THEN RETURN; END IF;
    PERFORM set_config('lock_timeout',
                       least(greatest(ceil(extract(epoch FROM deadline - clock_timestamp()) * 1000), 1),
                             2147483647)::text, true);
END $$;

-- For a wait that its deadline has ended. If statement_timeout ran out in the same moment, the server
-- has reported only one of the two, and the caller's must not be the one that is lost.
CREATE OR REPLACE FUNCTION idempotency.pass_on_timeout(deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF statement_timestamp() + nullif(current_setting('statement_timeout'), '0')::interval
       BETWEEN deadline - interval '1 ms' AND clock_timestamp() THEN
        RAISE 'canceling statement due to statement timeout' USING ERRCODE = 'query_canceled';
    END IF;
END $$;

-- Waits for the key lock. It keeps the lock if the key has come free, so that the first waiter gets
-- the key. Otherwise the error ID000, which never leaves this edition, gives the lock back.
CREATE OR REPLACE FUNCTION idempotency.await_key(key text, scope text, deadline timestamptz)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller_timeout text := current_setting('lock_timeout');
BEGIN
    PERFORM idempotency.bound_lock_waits(deadline);
    PERFORM pg_advisory_xact_lock(idempotency.key_hash(key, scope));
    PERFORM set_config('lock_timeout', caller_timeout, true);
    IF idempotency.state_of(idempotency.read_row(key, scope), clock_timestamp())
       IN ('completed', 'leased', 'interrupted') THEN
        RAISE SQLSTATE 'ID000';
    END IF;
EXCEPTION
    WHEN SQLSTATE 'ID000' THEN NULL;
    WHEN lock_not_available THEN
        IF deadline = 'infinity' THEN RAISE; END IF;
        PERFORM idempotency.pass_on_timeout(deadline);
END $$;

-- Waits until no other transaction has the key lock, and keeps no lock.
CREATE OR REPLACE FUNCTION idempotency.await_unlocked_key(hash bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hash);
    RAISE SQLSTATE 'ID000';
EXCEPTION WHEN SQLSTATE 'ID000' THEN NULL;
END $$;

-- Waits until nobody has the key's row locked, and keeps no lock.
CREATE OR REPLACE FUNCTION idempotency.await_row(key text, scope text, deadline timestamptz)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM idempotency.bound_lock_waits(deadline);
    PERFORM FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope FOR UPDATE;
    RAISE SQLSTATE 'ID000';
EXCEPTION
    WHEN SQLSTATE 'ID000' THEN NULL;
    WHEN lock_not_available THEN
        IF deadline = 'infinity' THEN RAISE; END IF;
        PERFORM idempotency.pass_on_timeout(deadline);
END $$;

-- Takes the key lock and locks the key's row, if that is still expired or left unfinished. The
-- answer is NULL on success, and otherwise what to wait for: the key or the row.
CREATE OR REPLACE FUNCTION idempotency.lock_key_and_row(key text, scope text) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    IF NOT idempotency.try_lock_key(idempotency.key_hash(key, scope)) THEN RETURN 'key'; END IF;
    -- This spells out state_of, because the row of a Citus shard has another type.
    PERFORM FROM idempotency.key_store AS s
    WHERE s.key = key AND s.scope = scope AND s.expires_at IS DISTINCT FROM '-infinity'
      AND (s.expires_at <= moment OR s.lease_expires_at <= moment
           OR s.lease_expires_at IS NOT NULL AND coalesce(length(s.token_hash), 0) < 32)
    FOR UPDATE SKIP LOCKED;
    RETURN CASE WHEN NOT FOUND THEN 'row' END;
END $$;

-- The same, but it takes both locks or neither: whoever has the row may want the key next. That
-- needs a subtransaction, which a row that nobody has touched can do without.
CREATE OR REPLACE FUNCTION idempotency.seize_row(key text, scope text) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    obstacle text;
BEGIN
    PERFORM FROM idempotency.key_store AS s WHERE s.key = key AND s.scope = scope AND s.xmax = '0';
    IF FOUND THEN RETURN idempotency.lock_key_and_row(key, scope); END IF;

    BEGIN
        obstacle := idempotency.lock_key_and_row(key, scope);
        IF obstacle = 'row' THEN RAISE SQLSTATE 'ID000'; END IF;
    EXCEPTION WHEN SQLSTATE 'ID000' THEN NULL;
    END;
    RETURN obstacle;
END $$;
