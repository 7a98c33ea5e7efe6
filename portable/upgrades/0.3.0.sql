-- The purge no longer has a trigger of its own on Citus. Dropping it waits for the open transactions.
IF to_regprocedure('idempotency.purge_neighbour()') IS NOT NULL THEN
    DROP TRIGGER IF EXISTS purge_neighbour ON idempotency.key_store;
    DROP FUNCTION idempotency.purge_neighbour();
-- @steps install/retired.sql
END IF;

DROP FUNCTION IF EXISTS idempotency.check_distributable();
