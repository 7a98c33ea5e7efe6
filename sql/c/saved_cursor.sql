-- Taking keys in the query of a loop that commits or rolls back gets one warning.
\i sql/lib/setup.sql
CREATE TABLE ledger (key text);

DO $$ DECLARE r record; BEGIN
    FOR r IN SELECT g FROM generate_series(1, 5) g WHERE idem_once('a' || g) LOOP
        INSERT INTO ledger VALUES ('a' || r.g);
        IF r.g = 1 THEN ROLLBACK; ELSE COMMIT; END IF;
    END LOOP;
END $$;

-- It is no error. This is the harm: the rows are paid, and their keys are gone.
SELECT key, outcome FROM ledger, idem_lookup(key) ORDER BY key;
TRUNCATE ledger;

-- The same goes for a commit, for the other functions, and for a cursor WITH HOLD.
DO $$ DECLARE r record; BEGIN
    FOR r IN SELECT pay('b' || g) FROM generate_series(1, 3) g LOOP COMMIT; END LOOP;
END $$;
DECLARE held CURSOR WITH HOLD FOR
    SELECT idem_begin('c' || g, lease => '1h') FROM generate_series(1, 3) g;
CLOSE held;

-- A query that sorts takes all of its keys for the first row.
DO $$ DECLARE r record; BEGIN
    FOR r IN SELECT g FROM generate_series(1, 3) g WHERE idem_once('s' || g) ORDER BY g LOOP ROLLBACK; END LOOP;
    FOR r IN SELECT g FROM generate_series(1, 3) g WHERE idem_once('s' || g) ORDER BY g LOOP COMMIT; END LOOP;
END $$;

-- No warning where no key is taken, or none for a later transaction.
DO $$ DECLARE r record; BEGIN
    FOR r IN SELECT 1 WHERE idem_once('single') LOOP COMMIT; END LOOP;
    FOR r IN SELECT pay('b' || g) FROM generate_series(1, 3) g LOOP COMMIT; END LOOP;
    FOR r IN SELECT g FROM generate_series(1, 3) g WHERE idem_once('d' || g) LOOP NULL; END LOOP;
END $$;
INSERT INTO ledger VALUES ('e') RETURNING idem_once(key);

-- The right form.
TRUNCATE ledger;
DO $$ DECLARE r record; BEGIN
    FOR r IN SELECT g FROM generate_series(1, 3) g LOOP
        IF idem_once('f' || r.g) THEN INSERT INTO ledger VALUES ('f' || r.g); END IF;
        IF r.g = 1 THEN ROLLBACK; ELSE COMMIT; END IF;
    END LOOP;
END $$;
SELECT key, outcome FROM ledger, idem_lookup(key) ORDER BY key;

\i sql/lib/teardown.sql
