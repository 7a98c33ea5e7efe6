-- Leases, tokens and checkpoints. A lease of one microsecond has run out by the next statement.
\i sql/lib/setup.sql
\set stranger '00000000-0000-4000-8000-000000000000'

-- A lease commits unfinished, and only its first answer has the token.
SELECT * FROM idem_begin('k', '1', ttl => '2h', lease => '1h') \gset
SELECT :'outcome' AS outcome, :attempt AS attempt, is_ahead(:'lease_expires_at', '1h'), key_locks();
SELECT outcome, token, lease_expires_at = :'lease_expires_at' AS same_lease
FROM idem_begin('k', '1', lease => '2h');
SELECT outcome, token, expires_at, attempt, lease_expires_at = :'lease_expires_at' AS same_lease
FROM idem_lookup('k');
SELECT failure($$ SELECT idem_begin('k', '2') $$);
SELECT outcome FROM idem_begin('k', '1', wait => '50ms');
SELECT strpos(key_store::text, replace(:'token', '-', '')) AS token_in_row FROM idempotency.key_store;

-- Nothing but the token will do.
SELECT * FROM idem_finish('k', token => :'stranger');
SELECT failure(format($$ SELECT %s('k', scope => %L, token => %L) $$, function, scope, token))
FROM unnest(ARRAY['idem_finish', 'idem_checkpoint']) AS function,
     (VALUES ('', NULL), ('', :'stranger'), ('other', :'token')) AS wrong (scope, token);
SELECT idem_release('k'), idem_release('k', token => :'stranger'), (idem_lookup('k')).outcome;

-- A checkpoint keeps what it is not given.
SELECT idem_checkpoint('k', '{"step": 1}', token => :'token') = :'lease_expires_at' AS same_lease;
SELECT is_ahead(idem_checkpoint('k', lease => '10 min', token => :'token'), '10 min');
BEGIN;
SELECT is_ahead(idem_checkpoint('k', '{"step": 2}', lease => '3h', token => :'token'), '3h');
ROLLBACK;
SELECT status, checkpoint, expires_at, is_ahead(lease_expires_at, '10 min') FROM idempotency.keys;

-- The finish erases the checkpoint, starts the ttl and spends the token.
SELECT outcome, response, is_ahead(expires_at, '2h'), token, lease_expires_at, checkpoint
FROM idem_finish('k', '"done"', token => :'token');
SELECT outcome, response, lease_expires_at, checkpoint FROM idem_begin('k', '1', lease => '1h');
SELECT failure(format($$ SELECT idem_finish('k', token => %L) $$, :'token')),
       idem_release('k', token => :'token');

-- The transaction that takes a lease needs no token, and cannot begin the key again.
BEGIN;
SELECT outcome FROM idem_begin('own', lease => '1h');
SELECT failure($$ SELECT idem_begin('own') $$);
SELECT is_ahead(idem_checkpoint('own', '1'), '1h'), is_ahead(idem_checkpoint('own', '2'), '1h');
SELECT outcome FROM idem_finish('own');
COMMIT;
SELECT (idem_begin('twice', lease => '1h')).*;

-- A claim has nowhere to keep a checkpoint.
BEGIN;
SELECT outcome FROM idem_begin('unleased');
SELECT failure($$ SELECT idem_checkpoint('unleased', '1') $$);
ROLLBACK;

-- An unfinished key outlives its ttl and a purge, and its token the lease.
SELECT token FROM idem_begin('slow', '1', ttl => '1us', lease => '1us') \gset
SELECT idem_purge(), (idem_lookup('slow')).outcome, status FROM idempotency.keys WHERE key = 'slow';
SELECT failure($$ SELECT idem_begin('slow', '2') $$);
SELECT is_ahead(idem_checkpoint('slow', to_jsonb(noise(100000)), lease => '1h', token => :'token'), '1h');
SELECT outcome FROM idem_lookup('slow');

-- A release voids the token and keeps the checkpoint, here a toasted one, for the next attempt.
SELECT idem_release('slow', token => :'token'), idem_release('slow', token => :'token') AS again;
SELECT failure(format($$ SELECT idem_finish('slow', token => %L) $$, :'token'));
SELECT outcome, expires_at FROM idem_lookup('slow');
SELECT attempt, checkpoint = to_jsonb(noise(100000)) AS kept, token <> :'token' AS new_token
FROM idem_begin('slow', '1', lease => '1us');

-- A takeover without a lease: undone by a release, and complete with a finish.
BEGIN;
SELECT outcome, attempt, checkpoint = to_jsonb(noise(100000)) AS kept, token FROM idem_begin('slow', '1');
SELECT idem_release('slow');
SELECT outcome, attempt FROM idem_lookup('slow');
SELECT outcome, attempt FROM idem_begin('slow', '1', ttl => '5h');
SELECT attempt, is_ahead(expires_at, '5h') FROM idem_finish('slow');
COMMIT;
SELECT status, attempt, checkpoint FROM idempotency.keys WHERE key = 'slow';

-- A key that is released with no checkpoint expires ttl later, unless it is taken over first.
SELECT token FROM idem_begin('dropped', '1', ttl => '2h', lease => '1h') \gset
SELECT idem_release('dropped', token => :'token');
SELECT outcome, is_ahead(expires_at, '2h') FROM idem_lookup('dropped');
SELECT failure($$ SELECT idem_begin('dropped', '2') $$);
SELECT token, attempt FROM idem_begin('dropped', '1', ttl => '1us', lease => '1h') \gset
SELECT :attempt AS attempt, expires_at FROM idem_lookup('dropped');
SELECT idem_release('dropped', token => :'token');
SELECT outcome FROM idem_lookup('dropped');
SELECT token, attempt FROM idem_begin('dropped', '2', lease => '1h') \gset
SELECT :attempt AS attempt;

-- Deleting a key voids its token.
DELETE FROM idempotency.keys WHERE key = 'dropped';
SELECT failure(format($$ SELECT idem_finish('dropped', token => %L) $$, :'token'));

-- A procedure commits between the steps.
CREATE PROCEDURE charge_outside(key text) LANGUAGE plpgsql AS $$
DECLARE
    claim idem_result := idem_begin(key, lease => '1h');
BEGIN
    RAISE NOTICE '%', claim.outcome;
    IF claim.outcome <> 'new' THEN RETURN; END IF;
    COMMIT;
    PERFORM idem_checkpoint(key, '"authorized"', token => claim.token);
    COMMIT;
    PERFORM idem_checkpoint(key, '"undone"', token => claim.token);
    ROLLBACK;
    RAISE NOTICE '%', (idem_lookup(key)).checkpoint;
    PERFORM idem_finish(key, charge('{"amount": 9}'), token => claim.token);
END $$;
CALL charge_outside('procedure');
CALL charge_outside('procedure');
TABLE payments;

\i sql/lib/teardown.sql
