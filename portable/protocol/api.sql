-- The public functions. Their bodies are bound when they are created, so they reach the schema
-- idempotency for any caller, and the entry point there decides on the caller's rights.

CREATE OR REPLACE FUNCTION @schema@.idem_begin(
    key text, request jsonb = NULL, scope text = '', ttl interval = NULL, wait interval = NULL,
    lease interval = NULL, request_body bytea = NULL, issued_at timestamptz = NULL)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.begin_key(current_user, key, request, scope, ttl, wait, lease, request_body,
                             issued_at);

CREATE OR REPLACE FUNCTION @schema@.idem_finish(
    key text, response jsonb = NULL, scope text = '', response_status integer = NULL,
    response_body bytea = NULL, token uuid = NULL)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.finish(current_user, key, response, scope, response_status, response_body, token);

CREATE OR REPLACE FUNCTION @schema@.idem_checkpoint(
    key text, checkpoint jsonb = NULL, scope text = '', lease interval = NULL, token uuid = NULL)
RETURNS timestamptz LANGUAGE sql
RETURN idempotency.checkpoint(current_user, key, checkpoint, scope, lease, token);

CREATE OR REPLACE FUNCTION @schema@.idem_release(key text, scope text = '', token uuid = NULL)
RETURNS boolean LANGUAGE sql
RETURN idempotency.release(current_user, key, scope, token);

-- The planner inlines the test, so a reader calls no function.
CREATE OR REPLACE FUNCTION @schema@.idem_spend(key text, scope text = '', token uuid = NULL, force boolean = false)
RETURNS boolean LANGUAGE sql
RETURN CASE WHEN force IS FALSE AND NOT idempotency.has_written() THEN false
            ELSE idempotency.spend(current_user, key, scope, token, force) END;

CREATE OR REPLACE FUNCTION @schema@.idem_forget(key text, scope text = '', token uuid = NULL)
RETURNS boolean LANGUAGE sql
RETURN idempotency.forget(current_user, key, scope, token);

CREATE OR REPLACE FUNCTION @schema@.idem_extend(key text, ttl interval, scope text = '', token uuid = NULL)
RETURNS interval LANGUAGE sql
RETURN idempotency.extend(current_user, key, ttl, scope, token);

CREATE OR REPLACE FUNCTION @schema@.idem_once(
    key text, request jsonb = NULL, scope text = '', ttl interval = NULL, issued_at timestamptz = NULL)
RETURNS boolean LANGUAGE sql
RETURN idempotency.once(current_user, key, request, scope, ttl, issued_at);

CREATE OR REPLACE FUNCTION @schema@.idem_try(
    key text, request jsonb = NULL, scope text = '', ttl interval = NULL, issued_at timestamptz = NULL)
RETURNS text LANGUAGE sql
RETURN idempotency.try(current_user, key, request, scope, ttl, issued_at);

CREATE OR REPLACE FUNCTION @schema@.idem_call(
    key text, handler text, request jsonb = NULL, scope text = '', ttl interval = NULL,
    wait interval = NULL, issued_at timestamptz = NULL)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.call(key, idempotency.check_handler_call(current_user, key, scope, handler),
                        request, scope, ttl, wait, issued_at);

CREATE OR REPLACE FUNCTION @schema@.idem_insert(
    key text, target regclass, request jsonb, scope text = '', ttl interval = NULL,
    wait interval = NULL, issued_at timestamptz = NULL, response_columns text[] = NULL)
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.insert(
    key, target, idempotency.check_insert(current_user, key, scope, target, request, response_columns),
    request, scope, ttl, wait, issued_at, response_columns);

CREATE OR REPLACE FUNCTION @schema@.idem_lookup(key text, scope text = '')
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.lookup(current_user, key, scope);

CREATE OR REPLACE FUNCTION @schema@.idem_recover(key text, scope text = '', lease interval = '1 minute')
RETURNS @schema@.idem_result LANGUAGE sql
RETURN idempotency.recover(current_user, key, scope, lease);

CREATE OR REPLACE FUNCTION @schema@.idem_holder(key text, scope text = '')
RETURNS integer LANGUAGE sql
RETURN idempotency.holder(current_user, key, scope);

-- The other four go by their EXECUTE right alone.

CREATE OR REPLACE FUNCTION @schema@.idem_purge(max_keys bigint = NULL)
RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN idempotency.purge(max_keys);

CREATE OR REPLACE FUNCTION @schema@.idem_redact(
    scope text, key text = NULL, response jsonb = NULL, response_status integer = NULL,
    response_body bytea = NULL)
RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN idempotency.redact(scope, key, response, response_status, response_body);

CREATE OR REPLACE FUNCTION @schema@.idem_health(
    OUT leased bigint, OUT abandoned bigint, OUT oldest_abandoned interval, OUT purge_lag interval,
    OUT total_bytes bigint)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN idempotency.health();

-- Every counter would need shared memory.
CREATE OR REPLACE FUNCTION @schema@.idem_stats(
    OUT new bigint, OUT replayed bigint, OUT in_progress bigint, OUT mismatched bigint,
    OUT taken_over bigint, OUT expired_reused bigint, OUT purged bigint,
    OUT oldest_replay interval, OUT last_purge_at timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS 'BEGIN END';

COMMENT ON FUNCTION @schema@.idem_begin(text, jsonb, text, interval, interval, interval, bytea, timestamptz) IS
    'claim a key (new), or learn its stored response (replay) or that it is taken (in_progress)';
COMMENT ON FUNCTION @schema@.idem_finish(text, jsonb, text, integer, bytea, uuid) IS
    'store the response of a key that the caller owns';
COMMENT ON FUNCTION @schema@.idem_checkpoint(text, jsonb, text, interval, uuid) IS
    'save the progress of a leased key, and optionally renew the lease';
COMMENT ON FUNCTION @schema@.idem_release(text, text, uuid) IS
    'give up a claim or a lease without a response';
COMMENT ON FUNCTION @schema@.idem_spend(text, text, uuid, boolean) IS
    'mark a leased key as spent if this transaction has written, so that it never runs again';
COMMENT ON FUNCTION @schema@.idem_forget(text, text, uuid) IS
    'delete a lease that is not spent and has no checkpoint';
COMMENT ON FUNCTION @schema@.idem_extend(text, interval, text, uuid) IS
    'raise the ttl of a leased key';
COMMENT ON FUNCTION @schema@.idem_once(text, jsonb, text, interval, timestamptz) IS
    'spend a key: true the first time, false after';
COMMENT ON FUNCTION @schema@.idem_try(text, jsonb, text, interval, timestamptz) IS
    'take a key as idem_once does, and answer new, replay or mismatch';
COMMENT ON FUNCTION @schema@.idem_call(text, text, jsonb, text, interval, interval, timestamptz) IS
    'run handler(request) at most once for a key, and store or replay its response';
COMMENT ON FUNCTION @schema@.idem_insert(text, regclass, jsonb, text, interval, interval, timestamptz, text[]) IS
    'insert the request''s rows at most once for a key, and store or replay them';
COMMENT ON FUNCTION @schema@.idem_lookup(text, text) IS
    'tell what became of a key, claiming nothing';
COMMENT ON FUNCTION @schema@.idem_recover(text, text, interval) IS
    'take over an abandoned key without knowing its request';
COMMENT ON FUNCTION @schema@.idem_holder(text, text) IS
    'the process id of the backend whose open transaction has a key';
COMMENT ON FUNCTION @schema@.idem_purge(bigint) IS
    'delete expired keys now, and count them';
COMMENT ON FUNCTION @schema@.idem_redact(text, text, jsonb, integer, bytea) IS
    'replace the stored responses of a key or a scope, and keep the keys spent';
COMMENT ON FUNCTION @schema@.idem_health() IS
    'unfinished keys, the lag of the purge and the size of the table, for monitoring';
COMMENT ON FUNCTION @schema@.idem_stats() IS
    'all NULL, since the portable edition keeps no counters';
