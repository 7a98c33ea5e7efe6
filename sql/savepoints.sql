-- Rolling back to a savepoint undoes every begin, finish and release after it.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

-- An undone begin frees the key.
BEGIN;
SAVEPOINT a;
SELECT outcome, key_locks() FROM idem_begin('k1', '1');
ROLLBACK TO a;
SELECT key_locks(), failure($$ SELECT idem_finish('k1') $$);
SELECT outcome FROM pay('k1');
COMMIT;

-- An undone finish reopens the claim, which has kept its lock and must be finished.
BEGIN;
SELECT outcome FROM idem_begin('k2');
SAVEPOINT a;
SELECT outcome, key_locks() FROM idem_finish('k2', '"undone"');
SELECT outcome, response FROM idem_begin('k2');
ROLLBACK TO a;
SELECT key_locks(), failure($$ SELECT idem_begin('k2') $$);
SELECT outcome FROM idem_finish('k2', '"kept"');
RELEASE a;
SELECT key_locks();
COMMIT;
SELECT response FROM idem_begin('k2');

BEGIN;
SELECT outcome FROM idem_begin('k3');
SAVEPOINT a;
SELECT outcome FROM idem_finish('k3');
ROLLBACK TO a;
COMMIT;

-- An undone release reopens the claim with its first request, whatever was begun in between.
BEGIN;
SELECT outcome FROM idem_begin('k4', '"first"');
SAVEPOINT a;
SELECT idem_release('k4');
SELECT outcome FROM idem_begin('k4', '"second"');
SELECT outcome FROM idem_finish('k4');
ROLLBACK TO a;
SELECT outcome FROM idem_finish('k4');
COMMIT;
SELECT outcome, failure($$ SELECT idem_begin('k4', '"second"') $$) FROM idem_begin('k4', '"first"');

-- A claim outlives the savepoint that it was begun in, and goes with that savepoint's parent.
BEGIN;
SAVEPOINT a;
SAVEPOINT b;
SELECT outcome FROM idem_begin('k5');
RELEASE b;
SELECT key_locks();
ROLLBACK TO a;
SELECT key_locks(), outcome FROM idem_begin('k5');
RELEASE a;
SELECT outcome, key_locks() FROM idem_finish('k5');
COMMIT;

-- A finish two levels down holds the lock until it has reached the level of the begin.
BEGIN;
SELECT outcome FROM idem_begin('k6');
SAVEPOINT a;
SAVEPOINT b;
SELECT outcome FROM idem_finish('k6', '"undone"');
RELEASE b;
SELECT key_locks();
ROLLBACK TO a;
SAVEPOINT b;
SELECT outcome FROM idem_finish('k6', '"kept"');
COMMIT;
SELECT response, key_locks() FROM idem_begin('k6');

-- An error after the begin leaves the claim to the handler of the exception.
DO $$
BEGIN
    PERFORM idem_begin('k7');
    BEGIN
        PERFORM idem_finish('k7', charge('{"amount": 1}'));
        PERFORM 1 / 0;
    EXCEPTION WHEN division_by_zero THEN
        PERFORM idem_finish('k7', '"failed"');
    END;
END $$;
SELECT response FROM idem_begin('k7');

-- Leases and idem_once are undone too.
BEGIN;
SAVEPOINT a;
SELECT outcome, idem_once('k9') FROM idem_begin('k8', lease => '1h');
ROLLBACK TO a;
SELECT failure($$ SELECT idem_finish('k8') $$), idem_once('k9');
SELECT outcome, attempt FROM idem_begin('k8', lease => '1h');
SAVEPOINT b;
SELECT idem_release('k8');
ROLLBACK TO b;
SELECT outcome FROM idem_finish('k8');
COMMIT;

-- A claim that is begun through a cursor outlives the cursor.
BEGIN;
DECLARE claims CURSOR FOR SELECT (idem_begin('k10')).outcome;
FETCH claims;
CLOSE claims;
SELECT key_locks();
SELECT outcome, key_locks() FROM idem_finish('k10');
COMMIT;

\i sql/lib/teardown.sql
