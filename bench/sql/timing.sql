-- time_GUARD(keys, request) pays once for each key, commits after each request, and gives the time
-- and the WAL of one request. Each guard has its own procedure, so that the call is a static one.
CREATE PROCEDURE create_timing(guard text, steps text) LANGUAGE plpgsql AS $create$
BEGIN
    EXECUTE format($body$
        CREATE PROCEDURE time_%s(keys text[], request jsonb, OUT microseconds float8,
                                 OUT wal_bytes float8, OUT last_response jsonb)
        LANGUAGE plpgsql AS $$
        DECLARE
            started timestamptz := clock_timestamp();
            lsn pg_lsn := pg_current_wal_insert_lsn();
            k text;
            claim idem_result;
        BEGIN
            FOREACH k IN ARRAY keys LOOP
                %s
                COMMIT;
            END LOOP;
            microseconds := extract(epoch FROM clock_timestamp() - started) * 1e6 / cardinality(keys);
            wal_bytes := (pg_current_wal_insert_lsn() - lsn) / cardinality(keys);
        END $$ $body$, guard, steps);
END $create$;

DO $$
DECLARE
    guard text;
BEGIN
    FOR guard IN SELECT substr(proname, 5) FROM pg_proc WHERE starts_with(proname, 'pay_') LOOP
        CALL create_timing(guard, format('last_response := pay_%s(k, request);', guard));
    END LOOP;
END $$;
