-- Packages are upgraded before anyone updates the extension, so today's library must serve the
-- catalog of every release. Each release gets a section here, which never changes afterwards.
\pset tuples_only on
\pset format unaligned
SELECT version, trusted FROM pg_available_extension_versions WHERE name = 'idempotency' ORDER BY 1;

-- 0.1.0
CREATE EXTENSION idempotency VERSION '0.1.0';
SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc WHERE proname LIKE 'idem\_%';

BEGIN;
SELECT outcome, attempt FROM idem_begin('paid', '{"amount": 1}', 'shop', '1h', '1s', NULL, 'body', now());
SELECT outcome FROM idem_finish('paid', '"receipt"', 'shop', 201, 'text', NULL);
COMMIT;
SELECT outcome, response, response_status, encode(response_body, 'escape')
FROM idem_begin('paid', '{"amount": 1}', 'shop', request_body => 'body');
\set VERBOSITY sqlstate
SELECT idem_begin('paid', '{"amount": 2}', 'shop');
\set VERBOSITY default

SELECT token FROM idem_begin('left', lease => '1h') \gset
SELECT idem_checkpoint('left', '"halfway"', '', '2h', :'token') > now() + '1h';
SELECT idem_release('left', '', :'token');
SELECT outcome, attempt, checkpoint FROM idem_lookup('left', '');

SELECT idem_once('spent', '1', '', '1h', now()), idem_once('spent', '1');
CREATE FUNCTION pg_temp.echo(request jsonb) RETURNS jsonb RETURN request;
SELECT outcome, response FROM idem_call('called', 'pg_temp.echo', '{}', '', '1h', '1s', now());
SELECT idem_purge(10);
SELECT replayed >= 2, mismatched >= 1 FROM idem_stats();
SELECT scope, key, status, response, checkpoint FROM idempotency.keys ORDER BY key;

-- 0.2.0
ALTER EXTENSION idempotency UPDATE TO '0.2.0';
SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc WHERE proname LIKE 'idem\_%';

SELECT leased, abandoned FROM idem_health();
SELECT outcome, attempt, checkpoint FROM idem_recover('left', '', '1h');
SELECT idem_holder('left', '') IS NULL;
SELECT idem_redact('shop', 'paid', '"erased"', 410, 'gone');
SELECT outcome, response, response_status, encode(response_body, 'escape')
FROM idem_begin('paid', '{"amount": 1}', 'shop', request_body => 'body');

-- This needs only the library.
CREATE FUNCTION pg_temp.twice(n integer) RETURNS integer RETURN 2 * n;
SELECT outcome, response FROM idem_call('named', 'pg_temp.twice', '{"n": 2}');

-- 0.3.0
ALTER EXTENSION idempotency UPDATE TO '0.3.0';
SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc WHERE proname LIKE 'idem\_%';

CREATE TEMP TABLE orders (n integer, note text);
SELECT outcome, response FROM idem_insert('inserted', 'orders', '{"n": 1}', '', '1h', '1s', now(), '{n}');

-- 0.4.0
ALTER EXTENSION idempotency UPDATE TO '0.4.0';
SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc WHERE proname LIKE 'idem\_%';

SELECT token FROM idem_begin('halfway', lease => '1h') \gset
SELECT idem_extend('halfway', '9 days', '', :'token'), idem_spend('halfway', '', :'token', true),
       idem_forget('halfway', '', :'token'), idem_release('halfway', '', :'token');
SELECT status FROM idempotency.keys WHERE key = 'halfway';
SELECT idem_try('spent', '2', '', '1h', now());

DROP EXTENSION idempotency;
