-- Taking keys in the query of a loop that commits or rolls back is refused, before any key commits.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned
CREATE TABLE ledger (key text);
CREATE PROCEDURE run(query text, ending text) LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN EXECUTE query LOOP
        INSERT INTO ledger VALUES (r.g);
        IF ending = 'commit' THEN COMMIT; ELSIF ending = 'rollback' THEN ROLLBACK; END IF;
    END LOOP;
END $$;

CALL run($$ SELECT g FROM generate_series(1, 5) g WHERE idem_once('a' || g) $$, 'commit');
\echo :LAST_ERROR_SQLSTATE
\set VERBOSITY sqlstate
CALL run($$ SELECT g FROM generate_series(1, 5) g WHERE idem_once('a' || g) $$, 'rollback');
CALL run($$ SELECT g, idem_try('a' || g) FROM generate_series(1, 5) g $$, 'commit');
CALL run($$ SELECT 1 AS g WHERE idem_once('a') $$, 'commit');

-- A query that sorts takes all of its keys for the first row.
CALL run($$ SELECT g FROM generate_series(1, 5) g WHERE idem_once('a' || g) ORDER BY g $$, 'commit');
DO $$ DECLARE r record; lines CURSOR FOR SELECT g FROM generate_series(1, 3) g WHERE idem_once('a' || g) ORDER BY g; BEGIN
    FOR r IN lines LOOP
        FOR r IN SELECT idem_once('inner') LOOP NULL; END LOOP;
        COMMIT;
    END LOOP;
END $$;
SELECT (SELECT count(*) FROM ledger), (SELECT count(*) FROM idempotency.keys);

-- These keys commit with their work.
CALL run($$ SELECT g FROM generate_series(1, 2) g WHERE idem_once('b' || g) $$, 'neither');
CALL run($$ SELECT g, pay('c' || g) FROM generate_series(3, 4) g $$, 'commit');
DO $$ DECLARE batch record; r record; BEGIN
    FOR batch IN SELECT g FROM generate_series(1, 3) g LOOP
        IF idem_once('d' || batch.g) THEN INSERT INTO ledger VALUES ('d' || batch.g); END IF;
        FOR r IN SELECT 'e' || batch.g AS key WHERE idem_once('e' || batch.g) LOOP
            INSERT INTO ledger VALUES (r.key);
        END LOOP;
        IF batch.g = 1 THEN ROLLBACK; ELSE COMMIT; END IF;
    END LOOP;
END $$;
SELECT string_agg(key, ' ' ORDER BY key) FROM ledger;
SELECT string_agg(key, ' ' ORDER BY key) FROM idempotency.keys;

-- So does a key that a deferred trigger takes, at the COMMIT in a loop.
CREATE FUNCTION take() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM idem_once('t' || NEW.key); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER take AFTER INSERT ON ledger INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION take();
CALL run('SELECT g FROM generate_series(1, 2) g', 'commit');
SELECT count(*) FROM idempotency.keys WHERE key LIKE 't_';

\i sql/lib/teardown.sql
