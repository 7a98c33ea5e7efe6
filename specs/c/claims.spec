# The library keeps a claim in memory, so only the finish meets a transaction that deletes the row.

# The worker would take the expired rows that these steps are to meet.
setup { DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET idempotency.purge = off', current_database()); END $$; }
teardown { DELETE FROM idempotency.key_store; }

session caller
step c_expired   { SELECT idem_once('k', ttl => '1us'); }
step c_abandoned { SELECT outcome FROM idem_begin('k', lease => '1us'); }
step c_claim     { BEGIN; SELECT outcome, attempt FROM idem_begin('k'); }
step c_finish    { SELECT outcome, attempt FROM idem_finish('k'); }
step c_commit    { COMMIT; SELECT outcome FROM idem_lookup('k'); }

session deleter
step d_delete    { BEGIN; DELETE FROM idempotency.key_store; }
step d_commit    { COMMIT; }
step d_rollback  { ROLLBACK; }

permutation c_expired d_delete c_claim c_finish d_commit c_commit
permutation c_expired d_delete c_claim c_finish d_rollback c_commit
permutation c_abandoned c_claim d_delete c_finish d_commit c_commit
