# A write waits for the transaction that is deleting its key's expired row, or has locked the row.
# Its times count from the end of that wait, and it does not keep the key from that one meanwhile.

setup
{
    DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET idempotency.purge = off', current_database()); END $$;
    CREATE SEQUENCE wait_ended;
    CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1;
    CREATE FUNCTION microseconds(moment timestamptz) RETURNS bigint
    LANGUAGE sql RETURN extract(epoch FROM moment) * 1000000;
}
setup { SELECT idem_once('k', ttl => '1us'); }
teardown { DELETE FROM idempotency.key_store; DROP SEQUENCE wait_ended; DROP FUNCTION echo, microseconds; }

session purger
step p_purge    { BEGIN; SELECT idem_purge(); }
step p_lock     { BEGIN; SELECT key FROM idempotency.key_store FOR UPDATE; }
step p_share    { BEGIN; SELECT key FROM idempotency.key_store FOR SHARE; }
step p_undelete { SAVEPOINT s; DELETE FROM idempotency.key_store; ROLLBACK TO s; }
step p_lease    { SELECT outcome FROM idem_begin('k', lease => '1h'); }
step p_once     { SELECT idem_once('k'); }
step p_commit   { COMMIT; }
step p_rollback { SELECT setval('wait_ended', microseconds(clock_timestamp())) > 0 AS noted; ROLLBACK; }

session sharer
step s_share    { BEGIN; SELECT key FROM idempotency.key_store FOR KEY SHARE; }
step s_commit   { COMMIT; }

session caller
step c_share    { BEGIN; SELECT key FROM idempotency.key_store FOR SHARE; }
step c_commit   { COMMIT; }
step c_once     { SELECT idem_once('k', ttl => '1h'); }
step c_call     { SELECT outcome FROM idem_call('k', 'echo', ttl => '1h'); }
step c_lease    { SELECT outcome FROM idem_begin('k', lease => '1h'); }
step c_bounded  { SELECT outcome FROM idem_begin('k', lease => '1h', wait => '20ms'); }
step c_hasty    { SELECT outcome FROM idem_begin('k', lease => '1h', wait => '0'); }
step c_start    { SELECT outcome, set_config('test.token', token::text, false) > '' AS kept FROM idem_begin('k', lease => '1us', ttl => '1h'); }
step c_renew    { SELECT idem_checkpoint('k', lease => '1h', token => current_setting('test.token')::uuid) > now() AS renewed; }
step c_finish   { SELECT outcome FROM idem_finish('k', token => current_setting('test.token')::uuid); }
step c_full_hour
{
    SELECT microseconds(coalesce(expires_at, lease_expires_at) - interval '1h') >= last_value AS full_hour
    FROM idem_lookup('k'), wait_ended;
}

permutation p_purge c_once p_rollback c_full_hour
permutation p_purge c_call p_rollback c_full_hour
permutation p_purge c_lease p_rollback c_full_hour
permutation p_purge c_once p_once p_commit
permutation p_purge c_bounded(*) c_lease p_commit
permutation p_purge c_hasty p_commit
permutation p_lock c_once p_rollback c_full_hour
permutation p_lock c_call p_rollback c_full_hour
permutation c_start p_lock c_lease p_rollback c_full_hour
permutation c_start p_lock c_renew p_rollback c_full_hour
permutation c_start p_lock c_finish p_rollback c_full_hour
permutation p_lock c_once p_once p_commit
permutation c_start p_lock c_finish p_lease p_commit
permutation c_start p_lock c_bounded(*) c_lease p_commit

# The row's header then names several transactions: open, undone, or the caller's own.
permutation p_lock p_undelete c_once p_rollback c_full_hour
permutation s_share p_share c_once s_commit p_rollback c_full_hour
permutation c_share p_share c_once p_rollback c_commit c_full_hour
