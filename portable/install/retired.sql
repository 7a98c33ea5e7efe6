-- Drops the functions that only version 0.2.0 calls. A transaction that is open during an upgrade goes
-- on in the old code that its session has cached, so they must outlast it.
IF to_regprocedure('idempotency.calls_purge()') IS NOT NULL THEN
    DROP FUNCTION IF EXISTS idempotency.calls_purge(), idempotency.is_fired_early(),
        idempotency.purge_batch(regclass, bigint, timestamptz, timestamptz),
        idempotency.purge_table(regclass, bigint, boolean), idempotency.purge_in_passing(regclass),
        idempotency.touch(regclass, tid), idempotency.claim_unread(text, text, bigint, bytea),
        idempotency.max_open_claims(), idempotency.max_response_size(), idempotency.microseconds(interval),
        idempotency.before_claim(idempotency.key_store), idempotency.find_handler(text);
END IF;
