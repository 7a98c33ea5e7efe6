-- fill_GUARD(keys, ttl) stores that many finished keys and no payments, and counts them. The keys
-- come in random order, so that the indexes grow as they do in service.
CREATE FUNCTION small_response(request jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN '{"payment_id": 1234567, "status": "completed"}'::jsonb;

CREATE FUNCTION fill_idem(keys integer, ttl interval) RETURNS bigint LANGUAGE sql
RETURN (SELECT count(*) FROM generate_series(1, keys)
        WHERE (idem_call(gen_random_uuid()::text, 'small_response', ttl => ttl)).outcome = 'new');

DO $do$
DECLARE
    guard text;
BEGIN
    FOREACH guard IN ARRAY '{floor,tuned}'::text[] LOOP
        EXECUTE format($body$
            CREATE FUNCTION fill_%1$s(keys integer, ttl interval) RETURNS bigint LANGUAGE sql AS $$
                WITH stored AS (
                    INSERT INTO %1$s_keys
                    SELECT clock_timestamp(), clock_timestamp() + ttl, 201, '', gen_random_uuid(),
                           sha256(''), small_response(NULL)
                    FROM generate_series(1, keys)
                    RETURNING 1)
                SELECT count(*) FROM stored
            $$ $body$, guard);
    END LOOP;
END $do$;
