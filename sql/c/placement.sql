-- The planner refuses idem_once and idem_try where a plan could take a key and skip its work.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned
CREATE TABLE accounts (id integer PRIMARY KEY, balance bigint);
CREATE TABLE lines (key text, account integer, amount bigint);
INSERT INTO accounts VALUES (1, 0), (2, 0);
INSERT INTO lines SELECT 'line ' || n, n, 1 FROM generate_series(1, 5) AS n;
CREATE VIEW due AS SELECT key, amount FROM lines JOIN accounts ON id = account;
CREATE FUNCTION is_new(key text) RETURNS boolean RETURN idem_once(key);

UPDATE accounts SET balance = balance + 100 WHERE id = 1 AND idem_once('deposit');
INSERT INTO payments (amount) SELECT amount FROM lines JOIN accounts ON id = account WHERE idem_once(key);

-- None of these is run, so it is the plan that is refused.
SELECT left(failure('EXPLAIN ' || statement), 52), statement FROM unnest(ARRAY[
    $$UPDATE accounts SET balance = 1 WHERE idem_try('k') = 'new'$$,
    $$UPDATE accounts SET balance = 1 WHERE is_new('k')$$,
    $$UPDATE accounts SET balance = 1 WHERE (SELECT idem_once(id::text))$$,
    $$UPDATE accounts SET balance = CASE WHEN idem_once('k') THEN 1 END$$,
    $$UPDATE accounts SET balance = 1 FROM (SELECT * FROM lines WHERE idem_once(key) OFFSET 0) l WHERE id = account$$,
    $$WITH gone AS (DELETE FROM lines WHERE idem_once(key, scope => 's') RETURNING *) TABLE gone$$,
    $$MERGE INTO accounts USING lines ON id = account AND idem_once(key) WHEN MATCHED THEN DELETE$$,
    $$MERGE INTO accounts USING lines ON id = account WHEN MATCHED AND idem_once(key) THEN DELETE$$,
    $$SELECT FROM lines WHERE idem_once(key) FOR KEY SHARE$$,
    $$SELECT idem_once(key) FROM lines FOR UPDATE SKIP LOCKED$$,
    $$SELECT FROM (SELECT * FROM lines FOR UPDATE) l WHERE idem_once(key)$$,
    $$SELECT FROM lines LEFT JOIN accounts ON idem_once(key)$$,
    $$SELECT FROM lines, accounts WHERE idem_try(key) = 'new'$$,
    $$SELECT FROM due WHERE idem_once(key)$$,
    $$SELECT FROM lines WHERE account IN (SELECT id FROM accounts) AND idem_once(key)$$,
    $$SELECT FROM lines WHERE account NOT IN (SELECT id FROM accounts) AND idem_once(key)$$,
    $$SELECT FROM lines WHERE NOT EXISTS (SELECT FROM accounts WHERE id = account) AND is_new(key)$$,
    $$SELECT FROM accounts WHERE id IN (SELECT account FROM lines WHERE idem_once(key))$$,
    $$SELECT FROM (SELECT * FROM lines WHERE idem_once(key)) l JOIN accounts ON id = account$$,
    $$SELECT FROM (SELECT *, idem_once(key) AS new FROM lines) l JOIN accounts ON id = account WHERE new$$,
    $$SELECT FROM lines JOIN accounts ON id = account, idem_try(key) AS outcome WHERE outcome = 'new'$$,
    $$SELECT FROM lines, idem_try(key, scope => 'g') AS outcome WHERE outcome = 'new'$$,
    $$SELECT FROM lines, LATERAL (SELECT idem_try(key, scope => 'h') AS outcome) t WHERE outcome = 'new'$$,
    $$SELECT FROM lines WHERE amount <= (SELECT balance FROM accounts WHERE id = account) AND idem_once(key)$$,
    $$SELECT FROM lines WHERE idem_once(key) ORDER BY account LIMIT 2$$,
    $$SELECT FROM lines WHERE idem_once(key) GROUP BY account HAVING sum(amount) > 1$$,
    $$UPDATE accounts SET balance = 1 WHERE (SELECT is_new(id::text))$$,
    $$SELECT FROM (SELECT * FROM lines WHERE is_new(key) ORDER BY key) l JOIN accounts ON id = account$$,
    $$WITH d AS (TABLE due) SELECT FROM d WHERE idem_once(key)$$]) AS statement;
SELECT count(*) FROM idempotency.keys;

-- These are allowed.
SELECT failure(statement), statement FROM unnest(ARRAY[
    $$WITH fresh AS MATERIALIZED (SELECT WHERE idem_once('a')) UPDATE accounts SET balance = 1 FROM fresh$$,
    $$WITH fresh AS (SELECT key FROM lines WHERE idem_once(key, scope => 'b')) DELETE FROM lines WHERE false AND key IN (TABLE fresh)$$,
    $$WITH l AS MATERIALIZED (SELECT * FROM lines FOR UPDATE) SELECT FROM l WHERE idem_once(key, scope => 'c')$$,
    $$UPDATE accounts SET balance = 2 FROM idem_once('d') AS new WHERE new$$,
    $$UPDATE accounts SET balance = 3 RETURNING idem_once(id::text)$$,
    $$INSERT INTO accounts SELECT 3, 0 WHERE idem_once('e') ON CONFLICT (id) DO UPDATE SET balance = 1$$,
    $$SELECT idem_try(key, scope => 'f') FROM lines JOIN accounts ON id = account$$,
    $$UPDATE accounts SET balance = 4 WHERE id = 1 AND (SELECT idem_once('g'))$$,
    $$SELECT FROM lines WHERE idem_once(key, (SELECT to_jsonb(balance) FROM accounts WHERE id = account), 'h')$$,
    $$SELECT sum(amount) FROM lines WHERE idem_once(key, scope => 'k') HAVING count(*) > 0$$,
    $$SELECT FROM lines WHERE amount > (SELECT 0) AND idem_once(key, scope => 'i')$$,
    $$SELECT FROM due GROUP BY key HAVING idem_once(key, scope => 'j')$$]) AS statement;

-- Lines without an account keep their keys.
WITH due AS MATERIALIZED (SELECT key, amount FROM lines JOIN accounts ON id = account ORDER BY key),
     fresh AS MATERIALIZED (SELECT * FROM due WHERE idem_once(key, scope => 'safe'))
INSERT INTO payments (amount) SELECT amount FROM fresh;
SELECT (SELECT count(*) FROM payments), (SELECT count(*) FROM idempotency.keys WHERE scope = 'safe');

-- The rollback has undone the keys of all rows, so the work of the later ones must not commit.
\set VERBOSITY sqlstate
DO $$ DECLARE r record; BEGIN
    FOR r IN SELECT g FROM generate_series(1, 3) g WHERE idem_once('s' || g) ORDER BY g LOOP
        INSERT INTO payments (amount) VALUES (r.g);
        IF r.g = 1 THEN ROLLBACK; END IF;
    END LOOP;
END $$;
DECLARE held CURSOR WITH HOLD FOR SELECT idem_once('held' || g) FROM generate_series(1, 3) g;
SELECT count(*) FROM payments;

-- A mismatch is counted.
SELECT mismatched FROM idem_stats() \gset
SELECT idem_try('a', '1');
SELECT mismatched - :mismatched FROM idem_stats();

\i sql/lib/teardown.sql
