-- Registers the portable edition of idempotency @version@ with pg_tle. Then CREATE EXTENSION
-- idempotency installs it, and ALTER EXTENSION idempotency UPDATE upgrades it.
DO $register$
DECLARE
    script CONSTANT text := $script$
SET LOCAL idempotency_state.as_extension = on;
-- @steps install.sql
SET LOCAL idempotency_state.as_extension = off;
SELECT pg_catalog.pg_extension_config_dump('idempotency.key_store', '');
$script$;
    registered text[];
    earlier text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'pg_tle') THEN
        RAISE 'this database does not have the extension pg_tle'
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Create it, or run the script that "./run portable" prints with no option.';
    END IF;

    registered := ARRAY(SELECT version FROM pgtle.available_extension_versions() WHERE name = 'idempotency');
    IF '@version@' = ANY (registered) THEN
        RETURN;
    ELSIF registered = '{}' THEN
        PERFORM pgtle.install_extension('idempotency', '@version@',
                                        'idempotency keys that commit with the work they guard', script);
        RETURN;
    END IF;

    PERFORM pgtle.install_extension_version_sql('idempotency', '@version@', script);
    FOREACH earlier IN ARRAY registered LOOP
        IF string_to_array(earlier, '.')::integer[] > string_to_array('@version@', '.')::integer[] THEN
            RAISE object_not_in_prerequisite_state
                USING MESSAGE = concat('idempotency ', earlier,
                                       ' is registered, and this script has the older version @version@');
        END IF;
        PERFORM pgtle.install_update_path('idempotency', earlier, '@version@', script);
    END LOOP;
    PERFORM pgtle.set_default_version('idempotency', '@version@');
END $register$;
