# Two transactions meet on one key that has no lease.

setup
{
    CREATE TABLE payments (payer text);
    CREATE FUNCTION pay(payer text, wait interval = NULL, request jsonb = '1') RETURNS text
    LANGUAGE plpgsql AS $$
    DECLARE
        result idem_result := idem_begin('k', request, wait => wait);
    BEGIN
        IF result.outcome = 'new' THEN
            INSERT INTO payments VALUES (payer);
            result := idem_finish('k', to_jsonb(payer));
        END IF;
        RETURN concat_ws(' ', result.outcome, result.response);
    END $$;
}
teardown { DROP TABLE payments; DROP FUNCTION pay; DELETE FROM idempotency.key_store; }

session a
setup              { BEGIN; SET LOCAL deadlock_timeout = '10ms'; }
step a_begin       { SELECT outcome FROM idem_begin('k', '1'); }
step a_finish      { INSERT INTO payments VALUES ('a'); SELECT outcome FROM idem_finish('k', '"a"'); }
step a_release     { SELECT idem_release('k'); }
step a_pay         { SELECT pay('a'); }
step a_await_other { SELECT outcome FROM idem_begin('other', wait => '1h'); }
step a_savepoint   { SAVEPOINT s; }
step a_undo        { ROLLBACK TO s; }
step a_inner_pay   { SAVEPOINT t; SELECT pay('a'); RELEASE t; }
step a_commit      { COMMIT; }
step a_rollback    { ROLLBACK; }

session b
setup              { BEGIN; SET LOCAL deadlock_timeout = '1h'; }
step b_pay         { SELECT pay('b'); }
step b_mismatch    { SELECT pay('b', request => '2'); }
step b_wait        { SELECT pay('b', '1h'); }
step b_wait_other  { SELECT pay('b', '1h', '2'); }
step b_wait_short  { SELECT pay('b', '20ms'), current_setting('lock_timeout') AS lock_timeout; }
step b_begin_other { SELECT outcome FROM idem_begin('other'); }
step b_scoped      { SELECT idem_once('k', scope => 'b'); }
step b_steal       { SELECT idem_release('k'); SELECT idem_finish('k'); }
step b_commit      { COMMIT; }
step b_rollback    { ROLLBACK; }

session c
step c_wait        { SELECT pay('c', '1h'); }
step c_cancel_b    { SELECT pg_cancel_backend(pid) FROM pg_stat_activity
                     WHERE datname = current_database() AND wait_event_type = 'Lock'; }
step c_payments    { TABLE payments; }

# A claim, and then an uncommitted row, is in progress at once, whatever the request.
permutation a_begin b_pay b_mismatch b_scoped a_finish b_pay b_mismatch a_commit b_pay b_commit c_payments
permutation a_pay a_commit b_mismatch b_commit c_payments

# A rollback or a release frees the key.
permutation a_pay b_pay a_rollback b_pay b_commit c_payments
permutation a_begin b_pay a_release b_pay a_commit b_commit c_payments

# Nobody else can end a claim.
permutation a_begin b_steal a_finish a_commit b_commit c_payments

# A claim whose finish or release may still be undone stays exclusive.
permutation a_begin a_savepoint a_finish a_undo b_pay a_release b_pay a_undo a_finish a_commit b_commit c_payments
permutation a_savepoint a_pay b_pay a_undo b_pay a_commit b_commit c_payments

# A waiter follows the claim to its row, and learns how the transaction ended.
permutation a_begin b_wait a_finish a_commit b_commit c_payments
permutation a_begin b_wait a_finish a_rollback b_commit c_payments
permutation a_begin b_wait a_release a_commit b_commit c_payments
permutation a_savepoint a_pay b_wait a_undo a_commit b_commit c_payments
permutation a_savepoint a_inner_pay b_wait a_undo a_commit b_commit c_payments
permutation a_savepoint a_inner_pay b_wait a_commit b_commit c_payments
permutation a_pay b_wait_other a_commit b_commit c_payments

# The first waiter takes over, and the second waits for that one.
permutation a_begin b_wait c_wait a_rollback b_commit c_payments

# The time runs out on a claim and on a row, and the transaction goes on as it was.
permutation a_begin b_wait_short(*) b_scoped a_finish b_wait_short(*) b_commit a_commit c_payments

# A wait can be cancelled, and takes part in deadlock detection.
permutation a_begin b_wait(c_cancel_b) c_cancel_b b_commit a_rollback c_payments
permutation a_begin b_begin_other b_wait(a_await_other) a_await_other(*) a_rollback b_rollback
