-- Taking each call to the node that has its scope's shard, where the edition works as on one server.
--
-- Reaching the shard with the entry points' own statements would not do. Their locks would be on the
-- wrong node, and Citus refuses a transaction that writes to a shard group as two roles. So the
-- whole call is SENT, with the caller's role, and RECEIVED on the other node.

-- Whether the table below still leads to the keys. Giving either table other shards parts them.
CREATE OR REPLACE FUNCTION idempotency.is_routed() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT count(*) = 2 AND min(colocationid) = max(colocationid) FROM pg_dist_partition
            WHERE logicalrelid IN ('idempotency.route'::regclass, 'idempotency.key_store'::regclass));
END $$;

-- A statement on this table goes to the node of a scope, over the connection that the scope's
-- other rows use. A DELETE also makes Citus count that node as written, and holds off a shard move.
DO $$
BEGIN
    IF to_regclass('idempotency.route') IS NOT NULL THEN
        IF idempotency.is_routed() THEN RETURN; END IF;
        DROP TABLE idempotency.route;
    END IF;

    CREATE TABLE idempotency.route AS SELECT scope FROM idempotency.key_store WITH NO DATA;
    ALTER TABLE idempotency.route ADD CONSTRAINT route_is_empty CHECK (false), REPLICA IDENTITY FULL;
    PERFORM create_distributed_table('idempotency.route', 'scope', colocate_with => 'idempotency.key_store');
    COMMENT ON TABLE idempotency.route IS 'always empty; takes a call to the node that has its keys';
END $$;

-- A snapshot that is older than a move still shows the former placement, but as deleted.
CREATE OR REPLACE FUNCTION idempotency.has_shard(shard bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pg_dist_placement AS p JOIN pg_dist_local_group USING (groupid)
    WHERE shardid = shard
      AND (p.xmax = '0' OR current_setting('transaction_isolation') = 'read committed');
    RETURN FOUND;
END $$;

-- Keeps a shard from moving until the transaction ends, as a write to it would.
CREATE OR REPLACE FUNCTION idempotency.pin_shard(shard bigint) RETURNS boolean
LANGUAGE sql RETURN lock_shard_metadata(5, ARRAY[shard]) IS NOT NULL; -- 5 is ShareLock

-- Whether this node takes the call. It takes one with no scope, to refuse it.
CREATE OR REPLACE FUNCTION idempotency.is_here(caller name, scope text, writes boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard bigint;
BEGIN
    -- This setting lasts exactly as long as the pin, so a finish need not ask again.
    IF current_setting('idempotency_state.pinned', true) = ':' || scope THEN RETURN true; END IF;

    IF idempotency.needs_check(caller, 'key', scope) THEN
        PERFORM idempotency.check_rights(caller);
        IF scope IS NULL OR writes AND current_setting('transaction_read_only') = 'on' THEN
            RETURN true;
        END IF;
    END IF;

    shard := get_shard_id_for_distribution_column('idempotency.key_store', scope);
    IF NOT writes THEN RETURN idempotency.has_shard(shard); END IF;
    RETURN idempotency.pin_shard(shard) AND idempotency.has_shard(shard)
           AND set_config('idempotency_state.pinned', ':' || scope, true) IS NOT NULL;
END $$;

-- Each function that names a key gets a sender and a receiver, and is made to choose its way.
--
-- current_user would give its collation, "C", to all arguments of an entry point. The index could
-- then not be searched for the scope, and a force-delegated function would take it for another's.
DO $$
DECLARE
    api record;
BEGIN
    FOR api IN
        SELECT CASE verb WHEN 'begin' THEN 'begin_key' ELSE verb END AS entry,
               verb NOT IN ('lookup', 'holder') AS writes, p.oid::regproc AS name,
               pg_get_function_arguments(p.oid) AS parameters_with_defaults,
               pg_get_function_identity_arguments(p.oid) AS parameters,
               array_to_string(proargnames, ', ') AS arguments, prorettype::regtype AS result,
               CASE verb
                   WHEN 'begin' THEN 'settings := settings || idempotency.pack_request(request, request_body); '
                                     'request := NULL; request_body := NULL;'
                   WHEN 'once' THEN 'settings := settings || idempotency.pack_request(request, NULL); '
                                    'request := NULL;'
                   WHEN 'finish' THEN 'PERFORM idempotency.check_sendable(''response'', response, response_body);'
                   WHEN 'checkpoint' THEN 'PERFORM idempotency.check_sendable(''checkpoint'', checkpoint, NULL);'
               END AS packing,
               CASE WHEN verb = 'begin' THEN 'nullif((answer).outcome = ''new'' AND lease IS NULL, false)'
                    WHEN verb IN ('finish', 'release') THEN 'CASE WHEN token IS NULL THEN false END'
                    ELSE 'NULL' END AS is_claimed
        FROM unnest('{begin,finish,checkpoint,release,once,lookup,recover,holder}'::text[]) AS verb
        JOIN pg_proc AS p ON proname = 'idem_' || verb AND p.oid IN (SELECT idempotency.own_functions())
    LOOP
        -- Citus 14.0 plans a prepared statement on a local shard anew each time all the same, and
        -- then keeps every one of those plans, which is over 100 kB for each request.
        EXECUTE format('ALTER FUNCTION idempotency.%s SET plan_cache_mode = force_custom_plan', api.entry);

        -- Its own SET clause makes the caller's lock_timeout end with the call.
        EXECUTE format($sql$
            CREATE OR REPLACE FUNCTION idempotency.receive_%1$s(settings jsonb, %2$s, OUT answer %4$s)
            LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0
            SET citus.allow_nested_distributed_execution = on AS $body$
            BEGIN
                PERFORM set_config(s.key, coalesce(s.value, ''), true) FROM jsonb_each_text(settings) AS s;
                answer := idempotency.%1$s(current_user COLLATE "default", %3$s);
                PERFORM set_config('idempotency_state.fingerprint', '', true);
            END $body$ $sql$,
            api.entry, api.parameters, api.arguments, api.result);

        EXECUTE format($sql$
            CREATE OR REPLACE FUNCTION idempotency.relay_%1$s(%2$s, OUT answer %4$s)
            LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
            #variable_conflict use_variable
            DECLARE
                settings jsonb := idempotency.pack_settings();
                reply record;
            BEGIN
                -- On the wrong node, the key would be written outside the caller's transaction.
                IF NOT idempotency.is_routed() THEN
                    RAISE 'cannot find the worker of an idempotency key'
                        USING ERRCODE = 'object_not_in_prerequisite_state',
                              DETAIL = 'The tables idempotency.key_store and idempotency.route are not colocated.',
                              HINT = 'Run the script that "./run portable" prints on the coordinator.';
                END IF;
                %5$s
                %6$s
                answer := reply.answer;
                %7$s
            END $body$ $sql$,
            api.entry, api.parameters, api.arguments, api.result, api.packing,
            format(CASE WHEN api.writes
                        THEN 'WITH route AS (DELETE FROM idempotency.route AS r WHERE r.scope = scope) '
                             'SELECT %s AS answer INTO reply;'
                        ELSE 'SELECT %s AS answer, count(*) INTO reply '
                             'FROM idempotency.route AS r WHERE r.scope = scope;' END,
                   format('idempotency.receive_%s(settings, %s)', api.entry, api.arguments)),
            CASE WHEN api.writes
                 THEN format('PERFORM idempotency.watch_commit(key, scope, %s);', api.is_claimed) END);

        -- In autocommit, Citus begins a transaction on the worker only for a query that runs inside
        -- another. A trigger or a value of an INSERT is not inside one, so this adds it.
        EXECUTE format($sql$
            CREATE OR REPLACE FUNCTION idempotency.send_%1$s(%2$s) RETURNS %4$s
            LANGUAGE sql SET citus.function_opens_transaction_block = on
            RETURN idempotency.relay_%1$s(%3$s) $sql$,
            api.entry, api.parameters, api.arguments, api.result);

        EXECUTE format($sql$
            CREATE OR REPLACE FUNCTION %5$s(%2$s) RETURNS %4$s LANGUAGE sql
            RETURN CASE WHEN idempotency.is_here(current_user, scope, %6$L)
                        THEN idempotency.%1$s(current_user COLLATE "default", %3$s)
                        ELSE idempotency.send_%1$s(%3$s) END $sql$,
            api.entry, api.parameters_with_defaults, api.arguments, api.result, api.name, api.writes);
    END LOOP;
END $$;

-- The fingerprint reads no table, so it can keep its plans.
ALTER FUNCTION idempotency.encode_value SET plan_cache_mode = auto;

-- idem_call of handler.sql. Its handler runs on this node, wherever the key is.
DO $$
BEGIN
    EXECUTE format($sql$
        CREATE OR REPLACE FUNCTION idempotency.call(
            key text, handler text, request jsonb, scope text, ttl interval, wait interval,
            issued_at timestamptz, OUT result %s)
        LANGUAGE plpgsql AS $body$
        DECLARE
            function pg_catalog.regproc := idempotency.find_handler(handler);
            is_here pg_catalog.bool := idempotency.is_here(current_user, scope, true);
            response pg_catalog.jsonb;
        BEGIN
            result := CASE WHEN is_here
                THEN idempotency.begin_key(current_user COLLATE pg_catalog."default",
                                           key, request, scope, ttl, wait, NULL, NULL, issued_at)
                ELSE idempotency.send_begin_key(key, request, scope, ttl, wait, NULL, NULL, issued_at) END;
            IF result.outcome OPERATOR(pg_catalog.<>) 'new' THEN RETURN; END IF;

            EXECUTE pg_catalog.format('SELECT %%s($1)', function) INTO response USING request;
            result := CASE WHEN is_here
                THEN idempotency.finish(current_user COLLATE pg_catalog."default",
                                        key, response, scope, NULL, NULL, NULL)
                ELSE idempotency.send_finish(key, response, scope, NULL, NULL, NULL) END;
        END $body$ $sql$, pg_get_function_result('idempotency.finish'::regproc));
END $$;
