# A lease has run out. Its owner spends it, while others go for the key.

setup
{
    CREATE TABLE payments (payer text);
    CREATE TABLE lease AS SELECT token FROM idem_begin('k', lease => '1us');
    CREATE FUNCTION spend() RETURNS boolean LANGUAGE sql AS $$
        INSERT INTO payments VALUES ('owner');
        SELECT idem_spend('k', token => (TABLE lease))
    $$;
}
teardown { DROP TABLE payments, lease; DROP FUNCTION spend; DELETE FROM idempotency.key_store; }

session owner
step o_committed    { BEGIN ISOLATION LEVEL READ COMMITTED; SELECT FROM lease; }
step o_repeatable   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM lease; }
step o_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM lease; }
step o_spend        { SELECT spend(); }
step o_commit       { COMMIT; }
step o_rollback     { ROLLBACK; }
step o_prepare      { PREPARE TRANSACTION 'spend'; }
step o_commit_prepared { COMMIT PREPARED 'spend'; }

session other
step x_begin        { BEGIN; }
step x_repeatable   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM lease; }
step x_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM lease; }
step x_take         { SELECT outcome FROM idem_begin('k', lease => '1h'); }
step x_wait         { SELECT outcome FROM idem_begin('k', lease => '1h', wait => '1h'); }
step x_renew        { SELECT idem_checkpoint('k', lease => '1h', token => (TABLE lease)) > now() AS renewed; }
step x_spend        { SELECT spend(); }
step x_forget       { SELECT idem_forget('k', token => (TABLE lease)); }
step x_recover      { SELECT outcome FROM idem_recover('k'); }
step x_commit       { COMMIT; }
step x_rollback     { ROLLBACK; }

session judge
step j_wait         { SELECT outcome FROM idem_begin('k', lease => '1h', wait => '1h'); }
step j_guess        { SET ROLE pg_monitor; SELECT idem_forget('k', token => gen_random_uuid()) AS changed,
                             idem_forget('absent', token => gen_random_uuid()) AS absent; }
step j_repeatable   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM lease; }
step j_rollback     { ROLLBACK; }

# This ends every lease, to show whether the key is spent.
step result         { UPDATE idempotency.key_store SET lease_expires_at = 'epoch';
                      SELECT outcome, attempt, (SELECT count(*) FROM payments) AS payments FROM idem_lookup('k'); }

# A spend that comes after a takeover, a forget or a recovery is fenced, however old its snapshot.
permutation o_committed x_take o_spend o_commit result
permutation o_repeatable x_take o_spend o_commit result
permutation o_serializable x_take o_spend o_commit result
permutation o_committed x_forget o_spend o_commit result
permutation o_repeatable x_forget o_spend o_commit result
permutation o_serializable x_forget o_spend o_commit result
permutation o_committed x_recover o_spend o_commit result
permutation o_repeatable x_recover o_spend o_commit result
permutation o_serializable x_recover o_spend o_commit result

# It waits for one that is uncommitted, and stands if that fails.
permutation o_committed x_begin x_take o_spend x_commit o_commit result
permutation o_repeatable x_begin x_take o_spend x_commit o_commit result
permutation o_serializable x_begin x_take o_spend x_commit o_commit result
permutation o_committed x_begin x_forget o_spend x_rollback o_commit result
permutation o_repeatable x_begin x_forget o_spend x_rollback o_commit result
permutation o_serializable x_begin x_forget o_spend x_rollback o_commit result

# A renewal keeps a spend, whichever comes first.
permutation o_committed x_renew o_spend o_commit result
permutation o_repeatable x_renew o_spend o_commit result
permutation o_serializable x_renew o_spend o_commit result
permutation o_committed o_spend x_renew o_commit result
permutation o_repeatable o_spend x_renew o_commit result
permutation o_serializable o_spend x_renew o_commit result

# Nobody gets the key while a spend is open, or after it has committed.
permutation o_committed o_spend x_take x_recover x_wait o_commit result
permutation o_repeatable o_spend x_take x_recover x_wait o_commit result
permutation o_serializable o_spend x_take x_recover x_wait o_commit result

# Nor does a caller whose snapshot is older than the spend.
permutation x_begin o_spend x_take x_commit result
permutation x_repeatable o_spend x_take x_commit result
permutation x_serializable o_spend x_take x_commit result
permutation x_begin o_spend x_forget x_commit result
permutation x_repeatable o_spend x_forget x_commit result
permutation x_serializable o_spend x_forget x_commit result

# A recovery from such a snapshot leaves the key spent.
permutation x_begin o_spend x_recover x_commit result
permutation x_repeatable o_spend x_recover x_commit result
permutation x_serializable o_spend x_recover x_commit result

# A forget waits for a spend, and so tells whether it committed.
permutation o_committed o_spend x_forget o_commit result
permutation o_repeatable o_spend x_forget o_commit result
permutation o_serializable o_spend x_forget o_commit result
permutation o_committed o_spend x_forget o_rollback result
permutation o_repeatable o_spend x_forget o_rollback result
permutation o_serializable o_spend x_forget o_rollback result

# A spend that is rolled back leaves the key to the waiter. One that is prepared keeps it.
permutation o_committed o_spend x_wait o_rollback result
permutation o_committed o_spend o_prepare x_take x_recover o_commit_prepared result

# Two transactions of one owner both commit. The second keeps a recovery out too.
permutation o_committed o_spend x_spend o_commit result
permutation x_spend o_committed o_spend x_recover o_commit result

# A waiter on a live lease gets the key once it is forgotten.
permutation x_renew j_wait(*) x_forget result

# A role without the grant does not learn from its old snapshot that a key has changed.
permutation j_repeatable o_spend j_guess j_rollback result
