-- How idem_call and idem_insert begin and finish their key. citus/route.sql replaces these two.
--
-- The work is an argument of finish_work. Both names are then looked up before the work can SET ROLE.

CREATE OR REPLACE FUNCTION idempotency.begin_work(
    key text, request jsonb, scope text, ttl interval, wait interval, request_body bytea, issued_at timestamptz)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.begin_key(current_user, key, request, scope, ttl, wait, NULL, request_body, issued_at);

CREATE OR REPLACE FUNCTION idempotency.finish_work(key text, response jsonb, scope text)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.finish(current_user, key, response, scope, NULL, NULL, NULL);
