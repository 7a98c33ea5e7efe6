-- Installs or upgrades idempotency @version@, and leaves a newer version as it is.
DO $idempotency_pg$
DECLARE
    wanted_schema text := @schema@;
    caller_path text := pg_catalog.current_setting('search_path');
    is_superuser boolean := pg_catalog.current_setting('is_superuser');
    extension pg_catalog.pg_extension;
    offered text;
    installed text;
    installer oid;
    home text;
    may_upgrade boolean;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    -- Several workers may start at once.
    PERFORM pg_advisory_xact_lock(hashtext('idempotency_pg.install'));

    SELECT * INTO extension FROM pg_extension WHERE extname = 'idempotency';
    -- The function is read and not called, since its owner may be less trusted than the caller.
    SELECT substring(pg_get_functiondef(p.oid) FROM '\d+\.\d+\.\d+'), p.proowner
    INTO installed, installer
    FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
    WHERE (n.nspname, p.proname) = ('idempotency', 'portable_version');
    SELECT n.nspname INTO home
    FROM pg_type AS t JOIN pg_namespace AS n ON n.oid = t.typnamespace
    WHERE t.typname = 'idem_result' AND t.typowner = installer
    ORDER BY t.oid LIMIT 1;
    -- Files that predate 0.2.0 are not trusted, and take a superuser.
    SELECT v.version INTO offered
    FROM pg_available_extensions AS e
    JOIN pg_available_extension_versions AS v
        ON (v.name, v.version) = (e.name, e.default_version)
    WHERE e.name = 'idempotency' AND (v.trusted OR is_superuser);

    IF extension.oid IS NOT NULL THEN
        installed := extension.extversion;
        -- An extension of pg_tle has an installer too, and is upgraded in its own way.
        may_upgrade := installer IS NULL AND pg_has_role(extension.extowner, 'USAGE')
            AND string_to_array(offered, '.')::int[] > string_to_array(installed, '.')::int[];
    ELSE
        may_upgrade := pg_has_role(installer, 'MEMBER')
            AND (NOT is_superuser OR (SELECT rolsuper FROM pg_roles WHERE oid = installer));
    END IF;

    -- The portable edition's keys outlive the schema of its functions, which the script puts back.
    IF string_to_array(installed, '.')::int[] >= string_to_array('@version@', '.')::int[]
       AND (extension.oid IS NOT NULL OR home IS NOT NULL) THEN
        NULL;
    ELSIF installed IS NOT NULL AND may_upgrade IS NOT TRUE THEN
        RAISE WARNING 'idempotency % was not brought up to version @version@', installed
            USING HINT = 'Have the role that installed it do that.';
    ELSIF extension.oid IS NOT NULL THEN
        ALTER EXTENSION idempotency UPDATE;
    ELSE
        home := coalesce(home, wanted_schema);
        IF home IS NOT NULL AND NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = home) THEN
            EXECUTE format('CREATE SCHEMA %I', home);
            -- A view that changes its role needs this. On the schema idempotency it would open the keys.
            IF home <> 'idempotency' THEN
                EXECUTE format('GRANT USAGE ON SCHEMA %I TO PUBLIC', home);
            END IF;
        END IF;
        PERFORM set_config('search_path', coalesce(quote_ident(home), caller_path), true);
        IF installed IS NULL AND offered IS NOT NULL THEN
            CREATE EXTENSION idempotency;
        ELSE
            EXECUTE $portable_script$
@portable@$portable_script$;
        END IF;
    END IF;
    PERFORM pg_catalog.set_config('search_path', caller_path, true);
END $idempotency_pg$
