-- ttl and issued_at. A ttl of one microsecond has run out by the next statement.
\i sql/lib/setup.sql

-- An expired key is absent, though its row is still there.
SELECT outcome FROM idem_call('k', 'charge', '{"amount": 1}', ttl => '1us');
SELECT (idem_lookup('k')).outcome, (SELECT count(*) FROM idempotency.keys) AS shown,
       (SELECT count(*) FROM idempotency.key_store) AS stored;
SELECT outcome, response, attempt FROM pay('k', '{"amount": 2}');
SELECT outcome, response FROM pay('k', '{"amount": 2}');
SELECT count(*) AS stored FROM idempotency.key_store;

-- A key expires within its own transaction, and a purge may come between begin and finish.
BEGIN;
SELECT idem_once('brief', ttl => '1us');
SELECT idem_once('brief', '"another"', ttl => '1us');
SELECT outcome FROM idem_begin('brief');
SELECT idem_purge();
SELECT outcome FROM idem_finish('brief');
COMMIT;

-- The begin fixes the ttl, which counts from the finish. A replay does not move it.
BEGIN;
SET LOCAL idempotency.ttl = '2h';
SELECT outcome FROM idem_begin('setting');
SET LOCAL idempotency.ttl = '3h';
SELECT clock_timestamp() AS before_finish \gset
SELECT expires_at FROM idem_finish('setting') \gset
SELECT :'expires_at'::timestamptz - interval '2h' BETWEEN :'before_finish' AND clock_timestamp()
       AS from_finish;
COMMIT;
SELECT expires_at = :'expires_at' AS unmoved FROM idem_begin('setting', ttl => '9h');

-- A day is 24 hours and a month 30 days. On any date, one of these crosses a change of the clocks.
SET timezone = 'America/New_York';
SELECT count(*) FILTER (WHERE idem_once(span, ttl => span::interval, scope => 'spans'))
FROM unnest(ARRAY['120 days', '240 days', '7 months', '1 month -1 day']) AS span;
SELECT key, extract(epoch FROM expires_at - created_at) / 3600 = hours AS as_promised
FROM idempotency.keys
JOIN (VALUES ('120 days', 2880), ('240 days', 5760), ('7 months', 5040), ('1 month -1 day', 696))
     AS spans (key, hours) USING (key)
ORDER BY key;
RESET timezone;

-- issued_at must lie less than ttl from now, either way.
SELECT * FROM idem_begin('old', ttl => '1h', issued_at => now() - interval '1h');
\echo :LAST_ERROR_SQLSTATE
SELECT failure(format($$ SELECT %s, ttl => '1h', issued_at => now() + %L) $$, call, shift))
FROM unnest(ARRAY[$$idem_once('old'$$, $$idem_call('old', 'charge'$$,
                  $$idem_begin('old', lease => '1h'$$]) AS call,
     unnest(ARRAY['-61 min', '70 min']) AS shift
ORDER BY 1;
SELECT (idem_lookup('old')).outcome, key_locks();

-- The key is kept until ttl after the later of the finish and issued_at.
SELECT is_ahead(expires_at, '1h')
FROM idem_call('past', 'charge', ttl => '1h', issued_at => now() - interval '50 min');
SELECT expires_at = now() + interval '110 min' AS from_issue
FROM idem_call('ahead', 'charge', ttl => '1h', issued_at => now() + interval '50 min');

-- Through a lease and its takeover too.
SELECT now() + interval '50 min' AS issued_at \gset
SELECT outcome FROM idem_begin('leased', ttl => '1h', lease => '1us', issued_at => :'issued_at');
SELECT token FROM idem_begin('leased', ttl => '1h', lease => '1h') \gset
SELECT expires_at - :'issued_at' AS kept FROM idem_finish('leased', token => :'token');

-- A stored key replays however old its request, and an abandoned one is taken over.
SELECT outcome FROM idem_begin('past', issued_at => '2000-01-01');
SELECT outcome FROM idem_begin('abandoned', lease => '1us');
SELECT outcome, attempt FROM idem_begin('abandoned', lease => '1h', issued_at => '2000-01-01');

-- The retry of an expired key is refused, before the purge and after it.
SELECT now() AS issued_at, idem_once('late', ttl => '1us') \gset
SELECT failure(format($$ SELECT idem_once('late', ttl => '1us', issued_at => %L) $$, :'issued_at'));
SELECT idem_purge();
SELECT failure(format($$ SELECT idem_once('late', ttl => '1us', issued_at => %L) $$, :'issued_at'));

\i sql/lib/teardown.sql
