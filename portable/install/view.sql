-- What the schema idempotency shows to its users. On Citus the table's scope may have another collation.
CREATE OR REPLACE VIEW idempotency.keys AS
SELECT scope COLLATE "C" AS scope, key,
       CASE WHEN lease_expires_at IS NULL THEN 'completed'
            WHEN length(token_hash) >= 32 AND lease_expires_at > clock_timestamp() THEN 'in_progress'
            WHEN position('s' IN substr(token_hash, (length(token_hash) & 32) + 1)) > 0 THEN 'interrupted'
            ELSE 'abandoned'
       END AS status,
       response, response_status, response_body, created_at, expires_at,
       coalesce(attempt, 1) AS attempt, lease_expires_at, checkpoint
FROM idempotency.key_store
WHERE expires_at IS NULL OR expires_at > clock_timestamp();

COMMENT ON VIEW idempotency.keys IS 'the unexpired idempotency keys; DELETE forgets them';
