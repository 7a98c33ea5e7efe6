# A write waits for the transaction that is deleting its key's expired row. Its times count
# from the end of that wait, and it keeps no key from the deleter meanwhile.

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
step p_once     { SELECT idem_once('k'); }
step p_commit   { COMMIT; }
step p_rollback { SELECT setval('wait_ended', microseconds(clock_timestamp())) > 0 AS noted; ROLLBACK; }

session caller
step c_once     { SELECT idem_once('k', ttl => '1h'); }
step c_call     { SELECT outcome FROM idem_call('k', 'echo', ttl => '1h'); }
step c_lease    { SELECT outcome FROM idem_begin('k', lease => '1h'); }
step c_bounded  { SELECT outcome FROM idem_begin('k', lease => '1h', wait => '20ms'); }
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
