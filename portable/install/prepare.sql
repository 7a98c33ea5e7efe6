-- Finds an earlier installation, and refuses a database that cannot take this one.
DECLARE
    schema_owner regrole;
    namesake regprocedure;
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RAISE 'idempotency needs PostgreSQL 15 or later' USING ERRCODE = 'feature_not_supported';
    END IF;

    -- Several instances of an application may run their migrations at once.
    PERFORM pg_advisory_xact_lock(hashtext('idempotency'), -1);
    schema_owner := (SELECT nspowner FROM pg_namespace WHERE nspname = 'idempotency');

    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'idempotency')
       AND current_setting('idempotency_state.as_extension', true) IS DISTINCT FROM 'on' THEN
        IF EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('idempotency')
                                         AND proname = 'portable_version') THEN
            RAISE 'this database has idempotency as an extension of pg_tle'
                USING ERRCODE = 'object_not_in_prerequisite_state',
                      HINT = 'Upgrade it with the script that "./run portable --tle" prints.';
        END IF;
        RAISE 'this database has the C edition of idempotency'
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Keep it, or move to the portable edition with the script that '
                         '"./run portable --from-c" prints.';
    END IF;

    SELECT proowner INTO installer FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = 'idempotency' AND proname = 'portable_version';

    IF installer IS NULL THEN
        installer := quote_ident(current_user);
        -- The owner of a schema can drop and replace what is in it.
        IF schema_owner IS NULL THEN
            CREATE SCHEMA idempotency;
        ELSIF schema_owner <> installer THEN
            RAISE insufficient_privilege
                USING MESSAGE = concat('schema "idempotency" exists and belongs to role ', schema_owner),
                      HINT = 'Rename or drop that schema, or run this script as its owner.';
        END IF;
    ELSIF NOT pg_has_role(installer, 'MEMBER')
          OR (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
             AND NOT (SELECT rolsuper FROM pg_roles WHERE oid = installer) THEN
        -- An upgrade calls the installer's functions, and those could undo a superuser's SET ROLE.
        RAISE insufficient_privilege
            USING MESSAGE = concat('idempotency was installed by role ', installer),
                  HINT = 'Log in as that role to run this script.';
    ELSE
        -- The functions run with their owner's rights, so new ones must get the same owner.
        IF pg_get_userbyid(installer) <> current_user THEN
            PERFORM set_config('role', pg_get_userbyid(installer), true);
        END IF;
        installed_version := idempotency.portable_version();
        api_schema := (SELECT nspname FROM pg_namespace
                       JOIN pg_type ON typnamespace = pg_namespace.oid
                       WHERE typname = 'idem_result' AND typowner = installer
                       ORDER BY pg_type.oid LIMIT 1);
    END IF;

    IF string_to_array(installed_version, '.')::integer[]
       > string_to_array('@version@', '.')::integer[] THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = concat('idempotency ', installed_version,
                                   ' is installed, and this script has the older version @version@');
    END IF;

    has_type := api_schema IS NOT NULL;
    IF caller_schemas <> '{}' AND api_schema <> ALL (caller_schemas) THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = concat('idempotency is installed in schema "', api_schema, '", which is not on search_path'),
                  HINT = 'A database has one installation, which serves all of its schemas. Add that schema '
                         'to search_path, here and in the application.';
    ELSIF installed_version IS NOT NULL AND NOT has_type THEN
        -- The work may live on in another schema, or come back from a dump.
        RAISE WARNING 'the functions of idempotency were dropped, but its keys are kept'
            USING HINT = 'If their work is gone too, run: DELETE FROM idempotency.keys;';
    END IF;

    api_schema := coalesce(api_schema, caller_schemas[1]);
    IF api_schema IS NULL OR api_schema ~ '^pg_' THEN
        RAISE 'no schema has been selected to create in'
            USING ERRCODE = 'invalid_schema_name',
                  HINT = 'Begin search_path with the schema that is to hold the functions.';
    END IF;

    -- An overload would take some of the calls, or make them ambiguous.
    SELECT min(oid) INTO namesake FROM pg_proc
    WHERE pronamespace = quote_ident(api_schema)::regnamespace
      AND proname = ANY ('{@api_functions@}')
      AND (installed_version IS NULL OR proowner <> installer);
    IF namesake IS NOT NULL THEN
        RAISE duplicate_function
            USING MESSAGE = concat('function ', namesake, ' has a name that idempotency needs'),
                  HINT = 'Rename that function, or begin search_path with another schema.';
    END IF;

    earlier_objects := ARRAY(SELECT oid FROM pg_proc WHERE proowner = installer
                             UNION ALL SELECT oid FROM pg_class WHERE relowner = installer
                             UNION ALL SELECT oid FROM pg_namespace WHERE nspowner = schema_owner);
END;
