-- How idem_call and idem_insert begin and finish their key. These bodies are bound to the public
-- functions, so they take the same way as any other call, also under Citus.
--
-- The work is an argument of finish_work. Both names are then looked up before the work can SET ROLE.

CREATE OR REPLACE FUNCTION idempotency.begin_work(
    key text, request jsonb, scope text, ttl interval, wait interval, request_body bytea, issued_at timestamptz)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN @schema@.idem_begin(key, request, scope, ttl, wait, NULL::interval, request_body, issued_at);

CREATE OR REPLACE FUNCTION idempotency.finish_work(key text, response jsonb, scope text)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN @schema@.idem_finish(key, response, scope, NULL::integer, NULL::bytea, NULL::uuid);
