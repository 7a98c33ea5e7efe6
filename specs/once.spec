# idem_once waits for the transaction that has its key, and then tells the truth.

setup { CREATE TABLE account AS SELECT 0 AS balance; }
teardown { DROP TABLE account; DELETE FROM idempotency.key_store; }

session a
setup             { BEGIN; SET LOCAL deadlock_timeout = '10ms'; }
step a_once       { SELECT idem_once('k'); }
step a_once_2     { SELECT idem_once('k2'); }
step a_begin      { SELECT outcome FROM idem_begin('k'); }
step a_finish     { SELECT outcome FROM idem_finish('k'); }
step a_lease      { SELECT outcome FROM idem_begin('k', lease => '1h'); }
step a_credit     { UPDATE account SET balance = balance + 1; }
step a_commit     { COMMIT; }
step a_rollback   { ROLLBACK; }

session b
setup             { BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL deadlock_timeout = '1h'; }
step b_once       { SELECT idem_once('k'); }
step b_once_2     { SELECT idem_once('k2'); }
step b_mismatch   { SELECT idem_once('k', '2'); }
step b_impatient  { SET LOCAL lock_timeout = '10ms'; SELECT idem_once('k'); }
step b_commit     { COMMIT; }

session c
step c_credit     { WITH fresh AS MATERIALIZED (SELECT WHERE idem_once('k'))
                    UPDATE account SET balance = balance + 100 FROM fresh RETURNING balance; }

permutation a_once b_once a_commit b_commit
permutation a_once b_once a_rollback b_commit
permutation a_begin b_once a_finish a_commit b_commit
permutation a_begin b_once a_rollback b_commit
permutation a_once b_mismatch a_commit b_commit
permutation a_once b_mismatch a_rollback b_commit
permutation a_lease b_once a_commit b_commit
permutation a_lease b_once a_rollback b_commit
permutation a_once b_impatient(*) b_commit a_commit

# Two batches in opposite order.
permutation a_once b_once_2 b_once(a_once_2) a_once_2(*) a_rollback b_commit

# An UPDATE checks its WHERE again after waiting for a row. The call in a CTE is not made again.
permutation a_credit c_credit a_commit c_credit b_commit
