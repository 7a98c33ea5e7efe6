-- What idem_stats() counts. Counters last as long as their database, so this takes a new one.
\set home :DBNAME
CREATE DATABASE regression_idempotency_stats TEMPLATE template0 ALLOW_CONNECTIONS false;
ALTER DATABASE regression_idempotency_stats SET idempotency.purge = off;
ALTER DATABASE regression_idempotency_stats ALLOW_CONNECTIONS true;
\connect regression_idempotency_stats
CREATE EXTENSION idempotency;
\set VERBOSITY sqlstate
CREATE VIEW counts AS
SELECT new, replayed, in_progress, mismatched, taken_over, expired_reused, purged FROM idem_stats();

SELECT * FROM idem_stats();

-- A claim, a lease and idem_once are each new. A finish, a lookup and a release are not counted.
BEGIN;
SELECT outcome FROM idem_begin('claim');
SELECT outcome FROM idem_finish('claim');
COMMIT;
SELECT outcome FROM idem_begin('lease', lease => '1h');
SELECT idem_once('once');
SELECT (idem_lookup('claim')).outcome, (idem_lookup('lease')).outcome, idem_release('lease');
SELECT * FROM idem_stats();

SELECT outcome FROM idem_begin('claim');
SELECT idem_once('once');
SELECT outcome FROM idem_begin('lease');
TABLE counts;

-- A wait is one answer, however often it looks.
SELECT outcome FROM idem_begin('lease', wait => '50ms');
SELECT idem_begin('claim', '"another request"');
SELECT idem_once('once', '"another request"');
TABLE counts;

-- An answer counts even if its transaction rolls back.
SELECT outcome FROM idem_begin('abandoned', lease => '1 microsecond');
SELECT idem_once('old-' || n, ttl => '1 microsecond') FROM generate_series(1, 3) n;
BEGIN;
SELECT attempt FROM idem_begin('abandoned');
ROLLBACK;
SELECT idem_once('old-1');
TABLE counts;

SELECT clock_timestamp() AS before \gset
SELECT idem_purge();
SELECT purged, last_purge_at BETWEEN :'before' AND clock_timestamp() AS just_now FROM idem_stats();

-- A replay's age counts from the finish, not from the lease. The greatest is kept.
BEGIN;
SELECT outcome FROM idem_begin('slow', lease => '1h');
SELECT outcome FROM idem_finish('slow');
COMMIT;
UPDATE idempotency.key_store
SET created_at = created_at - interval '5h', finished_at = finished_at - interval '2h'
WHERE key = 'slow';
SELECT idem_once('slow'), idem_once('once');
SELECT date_trunc('hour', oldest_replay) FROM idem_stats();

-- They outlast a session and a new install, and are there for read-only transactions.
DROP VIEW counts;
DROP EXTENSION idempotency;
\connect
CREATE EXTENSION idempotency;
BEGIN READ ONLY;
SELECT new, replayed FROM idem_stats();
COMMIT;

\connect :home
DROP DATABASE regression_idempotency_stats;
