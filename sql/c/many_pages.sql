-- Every key is found, and no other, wherever it lies in a primary key of many pages.
\i sql/lib/setup.sql

-- Keys that are prefixes of each other, beyond ASCII, compressed or long, and one in many scopes.
CREATE TABLE names AS
SELECT row_number() OVER () AS n, key, scope
FROM (SELECT repeat('k', i), '' FROM generate_series(1, 1024) i
      UNION ALL SELECT chr(i) || 'x', '' FROM generate_series(33, 1200) i
      UNION ALL SELECT noise(900, i::text), noise(900, 's' || i % 3) FROM generate_series(1, 400) i
      UNION ALL SELECT 'same', i::text FROM generate_series(1, 1500) i) AS listed (key, scope);

CREATE VIEW lookups AS
SELECT outcome, k.key IS NOT NULL AS stored, count(*)
FROM names LEFT JOIN idempotency.keys k USING (key, scope), idem_lookup(names.key, names.scope)
GROUP BY 1, 2 ORDER BY 1, 2;

TABLE lookups;
SELECT count(*) FILTER (WHERE idem_once(key, scope => scope)) AS taken FROM names WHERE n % 2 = 0;
TABLE lookups;

-- Under one snapshot, the entries of a rewritten key pile up over several pages.
BEGIN;
SELECT sum(idem_redact('', repeat('k', 500), to_jsonb(noise(1500, i::text)))) FROM generate_series(1, 60) i;
TABLE lookups;
COMMIT;

-- Vacuum leaves pages whose upper bound is a key that is gone, and removes empty ones.
DELETE FROM idempotency.keys WHERE (key, scope) IN (SELECT key, scope FROM names WHERE n % 1000 < 600);
TABLE lookups;
VACUUM (INDEX_CLEANUP ON) idempotency.key_store;
TABLE lookups;
SELECT count(*) FILTER (WHERE idem_once(key, scope => scope)) AS taken FROM names;
TABLE lookups;

\i sql/lib/teardown.sql
