-- What travels with a call that is sent to another node.
--
-- Citus sends values as text, in which a few bytes of jsonb such as 1e100000 can be very many. So a
-- request travels as its fingerprint, and a response is measured before it leaves.

-- Every sent call starts here. On the wrong node, its key would be written outside its transaction.
CREATE OR REPLACE FUNCTION idempotency.pack_settings() RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT idempotency.is_routed() THEN
        RAISE 'cannot find the worker of an idempotency key'
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'The tables idempotency.key_store and idempotency.route are not colocated.',
                  HINT = 'Run the script that "./run portable" prints on the coordinator.';
    END IF;
    RETURN (SELECT jsonb_object_agg(name, current_setting(name, true))
            FROM unnest(ARRAY['idempotency.ttl', 'idempotency.max_response_size', 'idempotency.max_open_claims',
                              'idempotency.purge', 'lock_timeout']) AS name);
END $$;

CREATE OR REPLACE FUNCTION idempotency.pack_request(request jsonb, body bytea) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_build_object('idempotency_state.fingerprint',
                              encode(idempotency.hash_request(request, body), 'hex'));
END $$;

-- The receiver of a call sets this, for the length of that call.
CREATE OR REPLACE FUNCTION idempotency.fingerprint(request jsonb, body bytea) RETURNS bytea
LANGUAGE sql STABLE
RETURN coalesce(decode(nullif(current_setting('idempotency_state.fingerprint', true), ''), 'hex'),
                idempotency.hash_request(request, body));

CREATE OR REPLACE FUNCTION idempotency.check_sendable(what text, value jsonb, body bytea) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency.check_size(what, value, body);
END $$;
