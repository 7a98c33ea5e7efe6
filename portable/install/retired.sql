-- Drops the functions that only the last release calls. A transaction that is open during an upgrade goes
-- on in the old code that its session has cached, so they must outlast it.
IF to_regprocedure('idempotency.warn_of_saved_cursor(text, text)') IS NOT NULL THEN
    DROP FUNCTION IF EXISTS idempotency.warn_of_local_keys(), idempotency.warn_of_saved_cursor(text, text),
        idempotency.find_handler(text, jsonb);
END IF;
