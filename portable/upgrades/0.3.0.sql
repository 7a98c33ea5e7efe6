-- The purge no longer has a trigger of its own on Citus.
IF to_regprocedure('idempotency.purge_neighbour()') IS NOT NULL THEN
    DROP TRIGGER IF EXISTS purge_neighbour ON idempotency.key_store;
    DROP FUNCTION idempotency.purge_neighbour();
END IF;

-- These are gone, or have other arguments.
DROP FUNCTION IF EXISTS idempotency.calls_purge(), idempotency.is_fired_early(),
    idempotency.purge_batch(regclass, bigint, timestamptz, timestamptz),
    idempotency.purge_table(regclass, bigint, boolean), idempotency.purge_in_passing(regclass),
    idempotency.touch(regclass, tid), idempotency.claim_unread(text, text, bigint, bytea),
    idempotency.max_open_claims(), idempotency.max_response_size(), idempotency.microseconds(interval),
    idempotency.before_claim(idempotency.key_store), idempotency.check_distributable(),
    idempotency.find_handler(text);
