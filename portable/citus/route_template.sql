-- The way of one function of api.sql to its node. route.sql lists the functions.
--
-- current_user would give its collation, "C", to all arguments of an entry point. The index could
-- then not be searched for the scope, and a force-delegated function would take it for another's.

-- Citus 14.0 plans a prepared statement on a local shard anew each time all the same, and then keeps
-- every one of those plans, which is over 100 kB for each request.
ALTER FUNCTION idempotency.@entry@ SET plan_cache_mode = force_custom_plan;

-- Its own SET clause makes the caller's lock_timeout end with the call.
CREATE OR REPLACE FUNCTION idempotency.receive_@entry@(settings jsonb, @parameters@, OUT answer @result@)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0
SET citus.allow_nested_distributed_execution = on AS $$
BEGIN
    PERFORM set_config(s.key, coalesce(s.value, ''), true) FROM jsonb_each_text(settings) AS s;
    answer := idempotency.@entry@(current_user COLLATE "default", @arguments@);
    PERFORM set_config('idempotency_state.fingerprint', '', true);
END $$;

CREATE OR REPLACE FUNCTION idempotency.relay_@entry@(@parameters@, OUT answer @result@)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    settings jsonb := idempotency.pack_settings();
    reply record;
BEGIN
    @packing@
    IF @writes@ THEN
        WITH route AS (DELETE FROM idempotency.route AS r WHERE r.scope = scope)
        SELECT idempotency.receive_@entry@(settings, @arguments@) AS answer INTO reply;
    ELSE
        SELECT idempotency.receive_@entry@(settings, @arguments@) AS answer, count(*) INTO reply
        FROM idempotency.route AS r WHERE r.scope = scope;
    END IF;
    answer := reply.answer;
    IF @writes@ THEN PERFORM idempotency.watch_commit(key, scope, @claimed@); END IF;
END $$;

-- In autocommit, Citus begins a transaction on the worker only for a query that runs inside another.
-- A trigger or a value of an INSERT is not inside one, so this adds it.
CREATE OR REPLACE FUNCTION idempotency.send_@entry@(@parameters@) RETURNS @result@
LANGUAGE sql SET citus.function_opens_transaction_block = on
RETURN idempotency.relay_@entry@(@arguments@);

CREATE OR REPLACE FUNCTION @schema@.@function@(@parameters@) RETURNS @result@ LANGUAGE sql
RETURN CASE @first_case@
            WHEN idempotency.is_here(@caller@, scope, @writes@)
            THEN idempotency.@entry@(current_user COLLATE "default", @arguments@)
            ELSE idempotency.send_@entry@(@arguments@) END;
