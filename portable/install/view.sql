-- What the schema idempotency shows to its users.
CREATE OR REPLACE FUNCTION idempotency.portable_version() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp RETURN '@version@';

DO $$
BEGIN
    IF to_regclass('idempotency.keys') IS NOT NULL THEN RETURN; END IF;

    CREATE VIEW idempotency.keys AS
    SELECT scope, key,
           CASE WHEN lease_expires_at IS NULL THEN 'completed'
                WHEN token_hash IS NOT NULL AND lease_expires_at > clock_timestamp()
                THEN 'in_progress'
                ELSE 'abandoned'
           END AS status,
           response, response_status, response_body, created_at, expires_at,
           coalesce(attempt, 1) AS attempt, lease_expires_at, checkpoint
    FROM idempotency.key_store
    WHERE expires_at IS NULL OR expires_at > clock_timestamp();

    COMMENT ON VIEW idempotency.keys IS 'the unexpired idempotency keys; DELETE forgets them';
END $$;
