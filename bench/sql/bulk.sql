-- load_CONTENDER() spends the key of each row of staging, and counts the keys that were new.
CREATE TABLE staging (key text COLLATE "C", request jsonb);

-- The same lines, of which a tenth have changed.
CREATE TABLE changed_staging (LIKE staging);

-- In key order, as the reference advises for a batch, so that no timing includes a sort.
CREATE PROCEDURE stage(row_count integer, request jsonb) LANGUAGE sql AS $$
    INSERT INTO staging
    SELECT gen_random_uuid()::text COLLATE "C", request || jsonb_build_object('amount', n)
    FROM generate_series(1, row_count) n ORDER BY 1;

    INSERT INTO changed_staging
    SELECT key, CASE WHEN (staging.request->'amount')::integer % 10 = 0
                     THEN staging.request || '{"amount": 0}' ELSE staging.request END
    FROM staging ORDER BY key
$$;

CREATE FUNCTION load_idem() RETURNS bigint LANGUAGE sql AS $$
    SELECT count(*) FROM staging WHERE idem_once(key, request)
$$;

CREATE FUNCTION load_try() RETURNS bigint LANGUAGE sql AS $$
    SELECT count(*) FROM staging WHERE idem_try(key, request) = 'new'
$$;

CREATE FUNCTION count_changed() RETURNS bigint LANGUAGE sql AS $$
    SELECT count(*) FROM changed_staging WHERE idem_try(key, request) = 'mismatch'
$$;

CREATE FUNCTION load_insert() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    inserted bigint;
BEGIN
    INSERT INTO floor_keys
    SELECT now(), now() + interval '24h', NULL, '', key, sha256(convert_to(request::text, 'UTF8')), NULL
    FROM staging
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS inserted = ROW_COUNT;
    RETURN inserted;
END $$;
