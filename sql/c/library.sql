-- What only the library has: declared settings, and a lock space of its own.
\i sql/lib/setup.sql

SELECT outcome FROM idem_lookup('this loads the library');
SELECT name, boot_val, unit, min_val, context FROM pg_settings
WHERE name LIKE 'idempotency.%' ORDER BY name;
SELECT failure($$ SET idempotency.ttl = 0 $$) LIKE '22023 %' AS refused;
SET idempotency.purge_interval = '1s';
SET idempotency.misspelt = 1;

-- The advisory functions can neither take nor free a key's lock.
BEGIN;
SELECT outcome FROM idem_begin('locked');
SELECT objsubid NOT IN (1, 2) AS out_of_reach FROM pg_locks
WHERE locktype = 'advisory' AND pid = pg_backend_pid();
-- While a package is upgraded, sessions of two versions must agree on the lock.
SELECT objsubid, classid::bigint << 32 | objid::bigint
                 = hashtextextended('locked', hashtextextended('', 0)) AS same_as_ever
FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
SELECT pg_advisory_unlock_all();
SELECT key_locks();
ROLLBACK;

\i sql/lib/teardown.sql
