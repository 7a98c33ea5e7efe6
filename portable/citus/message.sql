-- What travels with a call that is sent to another node.
--
-- Citus sends values as text, in which a few bytes of jsonb such as 1e100000 can be very many. So a
-- request travels as its fingerprint, and a response is measured before it leaves.

CREATE OR REPLACE FUNCTION idempotency.pack_settings() RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'idempotency.ttl', current_setting('idempotency.ttl', true),
    'idempotency.max_response_size', current_setting('idempotency.max_response_size', true),
    'idempotency.max_open_claims', current_setting('idempotency.max_open_claims', true),
    'idempotency.purge', current_setting('idempotency.purge', true),
    'lock_timeout', current_setting('lock_timeout'));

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
