-- Spending, forgetting and extending a lease.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

CREATE FUNCTION version_of(wanted text) RETURNS text LANGUAGE sql
RETURN (SELECT concat(xmin, ctid) FROM idempotency.key_store WHERE key = wanted);
CREATE FUNCTION status_of(wanted text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN concat_ws(' ', (idem_lookup(wanted)).outcome, (SELECT status FROM idempotency.keys WHERE key = wanted));
END $$;

SELECT token FROM idem_begin('k', '1', lease => '1h') \gset
SELECT version_of('k') AS leased \gset

-- A reader spends nothing, locks nothing and takes no transaction id, whatever its token.
BEGIN;
SELECT idem_spend('k', token => :'token'), idem_spend('k', token => gen_random_uuid());
SELECT pg_current_xact_id_if_assigned() IS NULL AS has_no_id, key_locks(),
       NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'idempotency.key_store'::regclass
                                          AND pid = pg_backend_pid()) AS left_the_table_alone;
COMMIT;

-- Neither does a read-only transaction, which may write a temporary table.
CREATE TEMP TABLE scratch (n integer PRIMARY KEY);
BEGIN READ ONLY;
INSERT INTO scratch VALUES (1);
SELECT idem_spend('k', token => :'token');
SELECT idem_spend('k', token => :'token', force => true);
COMMIT;

-- One that wrote before it became read-only must not commit with the key unspent.
BEGIN;
INSERT INTO payments DEFAULT VALUES;
SET TRANSACTION READ ONLY;
SELECT idem_spend('k', token => :'token');
COMMIT;
SELECT version_of('k') = :'leased' AS is_untouched, count(*) FROM payments;

-- A spend that is rolled back leaves the key free for the next attempt.
BEGIN;
INSERT INTO payments DEFAULT VALUES;
SELECT idem_spend('k', token => :'token');
ROLLBACK;
SELECT idem_release('k', token => :'token'), status_of('k');
SELECT token AS former FROM idem_begin('k', '1', lease => '1us') \gset
SELECT token FROM idem_begin('k', '1', lease => '1h') \gset

-- The former owner's work rolls back, and the owner's spends the key once.
BEGIN;
INSERT INTO payments DEFAULT VALUES;
SELECT idem_spend('k', token => :'former');
COMMIT;
BEGIN;
INSERT INTO payments DEFAULT VALUES;
SELECT idem_spend('k', token => :'token');
COMMIT;
SELECT version_of('k') AS spent \gset
SELECT idem_spend('k', token => :'token', force => true);
SELECT version_of('k') = :'spent' AS is_untouched, count(*) FROM payments;

-- It is an ordinary lease while that lasts, but cannot be forgotten.
SELECT status_of('k'), (idem_begin('k', '1')).outcome, idem_forget('k', token => :'token');
SELECT idem_checkpoint('k', lease => '1us', token => :'token') IS NOT NULL;

-- Then it is interrupted, and nothing takes it.
SELECT status_of('k');
BEGIN;
SELECT * FROM idem_begin('k', '1', wait => '1h');
SELECT outcome FROM idem_begin('k', '1', lease => '1h');
SELECT key_locks(), pg_current_xact_id_if_assigned() IS NULL AS has_no_id;
COMMIT;
SELECT failure($$ SELECT idem_begin('k', '2') $$);
SELECT failure($$ SELECT idem_once('k', '1') $$);
SELECT leased, abandoned FROM idem_health();

SELECT idem_spend('row', token => token, force => true), idem_release('row', token => token)
FROM idem_begin('row', '{"amount": 1}', request_body => 'fixture.payments', lease => '1h');
SELECT outcome FROM idem_insert('row', 'payments', '{"amount": 1}');
SELECT count(*) FROM payments;

-- Its owner can still renew it, and a release interrupts it again, with no expiry.
SELECT idem_checkpoint('k', lease => '1h', token => :'token') IS NOT NULL, status_of('k');
SELECT idem_release('k', token => :'token'), status_of('k');
SELECT expires_at, attempt, idem_purge() FROM idem_lookup('k');
SELECT idem_spend('k', token => :'token', force => true);

-- A recovery leaves it spent, until an operator stores the real answer.
SELECT outcome, attempt, token FROM idem_recover('k') \gset
SELECT :'outcome', :attempt, idem_forget('k', token => :'token'), idem_release('k', token => :'token'), status_of('k');
SELECT (idem_finish('k', '"paid"', token => token)).outcome FROM idem_recover('k');
SELECT outcome, response FROM idem_begin('k', '1');

-- A late owner spends and finishes as long as nobody has taken over.
SELECT token FROM idem_begin('late', lease => '1us') \gset
SELECT idem_spend('late', token => :'token', force => true), status_of('late');
SELECT outcome FROM idem_finish('late', token => :'token');

-- How a job tells whether the key that it has recovered is spent.
SELECT outcome FROM idem_begin('job', lease => '1us');
SELECT idem_spend('job spent', token => token) FROM idem_begin('job spent', lease => '1us');
SELECT key, (idem_recover(key, lease => '1us')).outcome, (idem_lookup(key)).outcome FROM unnest('{job, job spent}'::text[]) AS key;

-- A forgotten key is free for a corrected request, even in the same statement.
SELECT token FROM idem_begin('typo', '1', lease => '1h') \gset
SELECT idem_forget('typo'), idem_forget('typo', token => gen_random_uuid()), idem_forget('late', token => :'token');
SELECT idem_forget('typo', token => :'token'), status_of('typo'), (idem_begin('typo', '2', lease => '1h')).attempt;
SELECT idem_checkpoint('step', '"charged"', token => token) IS NOT NULL, idem_forget('step', token => token)
FROM idem_begin('step', lease => '1h');

-- The ttl only rises, and lasts through a release, a spend and each kind of takeover.
SELECT token FROM idem_begin('long', ttl => '2 days', lease => '1h') \gset
SELECT idem_extend('long', '1 day', token => :'token'), idem_extend('long', '2 months 1h', token => :'token'),
       idem_extend('long', '1h', token => :'token');
SELECT idem_release('long', token => :'token'), is_ahead((idem_lookup('long')).expires_at, '1441h');
BEGIN;
SELECT outcome FROM idem_begin('long', ttl => '1h');
SAVEPOINT claimed;
SELECT is_ahead(expires_at, '1441h') FROM idem_finish('long');
ROLLBACK TO claimed;
SELECT idem_release('long');
COMMIT;
SELECT token FROM idem_begin('long', ttl => '1h', lease => '1h') \gset
SELECT idem_spend('long', token => :'token', force => true), idem_release('long', token => :'token');
SELECT is_ahead((idem_finish('long', token => token)).expires_at, '1441h') FROM idem_recover('long');

-- The transaction that took a lease needs no token. A claim has no lease to act on.
BEGIN;
SELECT outcome FROM idem_begin('own', lease => '1h');
SELECT idem_extend('own', '3 days'), idem_forget('own');
SELECT outcome FROM idem_begin('own', lease => '1h');
SELECT idem_spend('own'), idem_release('own'), status_of('own');
SELECT outcome FROM idem_begin('claim');
SELECT failure('SELECT ' || call) FROM unnest(ARRAY[
    $$ idem_spend('claim', force => true) $$, $$ idem_forget('claim') $$, $$ idem_extend('claim', '1h') $$]) AS call;
ROLLBACK;

SELECT failure('SELECT ' || call) FROM unnest(ARRAY[
    $$ idem_spend('k', force => NULL) $$, $$ idem_spend(NULL, force => true) $$, $$ idem_forget(' ') $$,
    $$ idem_extend('k', NULL) $$, $$ idem_extend('k', '0') $$, $$ idem_extend('k', '1h') $$]) AS call;

-- The token is the right. Without it, a role that has no grant hears the same of every key.
CREATE ROLE regress_idem_guest;
CREATE FUNCTION attempts(key text, token uuid) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    call text;
    answer text;
BEGIN
    FOREACH call IN ARRAY ARRAY['checkpoint($1', 'extend($1, ''1h''', 'spend($1, force => true', 'forget($1',
                                'release($1', 'finish($1'] LOOP
        BEGIN
            EXECUTE 'SELECT idem_' || call || ', token => $2)' INTO answer USING key, token;
        EXCEPTION WHEN OTHERS THEN answer := SQLSTATE;
        END;
        RETURN NEXT split_part(call, '(', 1) || ' ' || answer;
    END LOOP;
END $$;
SELECT token FROM idem_begin('guest', lease => '1h') \gset
SELECT token AS second FROM idem_begin('second', lease => '1h') \gset
SELECT token AS third FROM idem_begin('third', lease => '1h') \gset
SELECT version_of('guest') AS leased \gset
SET ROLE regress_idem_guest;
SELECT attempts('guest', NULL);
SELECT answer, count(*)
FROM unnest(ARRAY['guest', 'absent', 'k', 'row']) AS key, attempts(key, :'second') AS answer GROUP BY 1 ORDER BY 1;
RESET ROLE;
SELECT version_of('guest') = :'leased' AS is_untouched;
SET ROLE regress_idem_guest;
SELECT idem_checkpoint('guest', lease => '2h', token => :'token') IS NOT NULL,
       idem_extend('guest', '9 days', token => :'token'), idem_spend('guest', token => :'token', force => true),
       (idem_finish('guest', token => :'token')).outcome, idem_forget('second', token => :'second'),
       idem_release('third', token => :'third');
RESET ROLE;

\i sql/lib/teardown.sql
DROP ROLE regress_idem_guest;
