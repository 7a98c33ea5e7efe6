-- The worker's peer, on the very same table. It goes by row address, locks nothing beforehand, and
-- resumes in the index where the last batch ended.
CREATE PROCEDURE delete_in_batches(batch_size integer) LANGUAGE plpgsql AS $$
DECLARE
    resume_at timestamptz := '-infinity';
    batch tid[];
BEGIN
    LOOP
        SELECT array_agg(ctid), max(expires_at) INTO batch, resume_at
        FROM (SELECT ctid, expires_at FROM idempotency.key_store
              WHERE expires_at BETWEEN resume_at AND now()
              ORDER BY expires_at LIMIT batch_size) expired;
        EXIT WHEN batch IS NULL;
        DELETE FROM idempotency.key_store WHERE ctid = ANY (batch);
        COMMIT;
    END LOOP;
END $$;

-- As fast as one connection can commit keys: no payment, no request and no round trip.
CREATE PROCEDURE commit_keys(keys integer) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..keys LOOP
        ASSERT idem_once(gen_random_uuid()::text);
        COMMIT;
    END LOOP;
END $$;
