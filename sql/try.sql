-- idem_try is idem_once with an answer in place of ID001.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

SELECT idem_try('k', '1'), idem_try('k', '1.0'), idem_try('k', '2'), idem_try('k'), idem_try('k', '2', 'other');
SELECT idem_once('k', '1'), idem_once('once', '1'), idem_try('once', '1');
SELECT idem_try('brief', '1', ttl => '1us'), pg_sleep(0.001), idem_try('brief', '2', ttl => '1h');
SELECT is_ahead(expires_at, '1h') FROM idem_lookup('brief');

-- A file comes again, with a changed line, a new one, and one that it has twice.
PREPARE load (jsonb) AS
WITH tried AS MATERIALIZED (
    SELECT line, idem_try(line->>0, line->1, 'file') AS outcome FROM jsonb_array_elements($1) AS line
), paid AS (INSERT INTO payments (amount) SELECT (line->>1)::bigint FROM tried WHERE outcome = 'new')
SELECT * FROM tried;
EXECUTE load('[["a", 1], ["b", 2]]');
EXECUTE load('[["a", 1], ["b", 20], ["c", 3], ["c", 3], ["c", 30]]');
SELECT array_agg(amount ORDER BY id) FROM payments;

-- A mismatch writes nothing and keeps no lock, at every isolation level.
BEGIN;
SELECT idem_try('k', '2'), key_locks(), pg_current_xact_id_if_assigned();
COMMIT;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT idem_try('k', '2'), key_locks(), pg_current_xact_id_if_assigned();
COMMIT;
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT idem_try('k', '2'), idem_try('k', '1'), idem_try('strict');
COMMIT;

-- The other errors stay.
SELECT (idem_begin('leased', lease => '1h')).outcome, (idem_begin('abandoned', lease => '1us')).outcome;
SELECT token FROM idem_begin('interrupted', lease => '1us') \gset
SELECT idem_spend('interrupted', token => :'token', force => true);
SELECT key, failure(format('SELECT idem_try(%L)', key)), idem_try(key, '1')
FROM unnest('{leased, abandoned, interrupted}'::text[]) AS key;
SELECT failure($$ SELECT idem_begin('open'), idem_try('open', '1') $$);
SELECT failure($$ SELECT idem_begin('open', lease => '1h'), idem_try('open', '1') $$);
SELECT failure($$ SELECT idem_try('late', issued_at => now() - interval '2 days') $$);
SELECT failure($$ SELECT idem_try(NULL) $$);
BEGIN READ ONLY;
SELECT failure($$ SELECT idem_try('k') $$);
COMMIT;
SET ROLE pg_monitor;
SELECT failure($$ SELECT idem_try('k') $$);
RESET ROLE;

-- Another filter comes before the call, wherever it is written.
CREATE FUNCTION is_even(n integer) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN n % 2 = 0; END';
SELECT count(*) FROM generate_series(1, 4) AS n WHERE idem_once('f' || n) AND is_even(n + 0 + 0 + 0 + 0 + 0);
SELECT string_agg(key, ' ' ORDER BY key) FROM idempotency.keys WHERE key LIKE 'f_';

\i sql/lib/teardown.sql
