-- Installs idempotency @version@, or upgrades an older portable edition.
DO $idempotency_pg$
DECLARE
    wanted_schema text := @schema@;
    caller_path text := pg_catalog.current_setting('search_path');
    is_superuser boolean := pg_catalog.current_setting('is_superuser');
    installed text;
    installer oid;
    home text;
    is_offered boolean;
    may_upgrade boolean;
BEGIN
    -- Several workers may start at once.
    PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('idempotency_pg.install'));
    -- An extension's update fails until the server has loaded the new library, so it is left alone.
    IF EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname OPERATOR(pg_catalog.=) 'idempotency') THEN
        RETURN;
    END IF;

    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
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
    SELECT count(*) > 0 INTO is_offered
    FROM pg_available_extensions AS e
    JOIN pg_available_extension_versions AS v
        ON (v.name, v.version) = (e.name, e.default_version)
    WHERE e.name = 'idempotency' AND (v.trusted OR is_superuser);
    may_upgrade := pg_has_role(installer, 'MEMBER')
        AND (NOT is_superuser OR (SELECT rolsuper FROM pg_roles WHERE oid = installer));

    -- The portable edition's keys outlive the schema of its functions, which the script puts back.
    IF string_to_array(installed, '.')::int[] >= string_to_array('@version@', '.')::int[]
       AND home IS NOT NULL THEN
        NULL;
    ELSIF installed IS NOT NULL AND may_upgrade IS NOT TRUE THEN
        RAISE WARNING 'idempotency % was not brought up to version @version@', installed
            USING HINT = 'Have the role that installed it do that.';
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
        IF installed IS NULL AND is_offered THEN
            CREATE EXTENSION idempotency;
        ELSE
            EXECUTE $portable_script$
@portable@$portable_script$;
        END IF;
    END IF;
    PERFORM pg_catalog.set_config('search_path', caller_path, true);
END $idempotency_pg$
