-- Installs idempotency @version@, or upgrades an older portable edition.
DO $installer$
DECLARE
    -- A DO block takes no parameters, so a package names a schema by putting hex digits here.
    wanted_schema text := pg_catalog.convert_from(pg_catalog.decode('', 'hex'), 'UTF8');
    caller_path text := pg_catalog.current_setting('search_path');
    caller_schemas name[] := pg_catalog.current_schemas(false);
    this_version CONSTANT integer[] := pg_catalog.string_to_array('@version@', '.');
    is_superuser boolean;
    installed_version text;
    installer regrole;
    api_schema name;
    kept_hint text; -- set if an older version has to stay
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

IF wanted_schema::name::text <> wanted_schema THEN
    RAISE name_too_long USING MESSAGE = 'the name of the schema for idempotency is too long';
END IF;

-- The portable script's own lock, so that of two callers the second sees what the first has done.
PERFORM pg_advisory_xact_lock(hashtext('idempotency'), -1);
is_superuser := (SELECT rolsuper FROM pg_roles WHERE rolname = current_user);

<<install>>
BEGIN
    -- An extension's update fails until the server has loaded the new library, so it is left alone.
    SELECT extversion INTO installed_version FROM pg_extension WHERE extname = 'idempotency';
    IF FOUND THEN
        kept_hint := 'Have the owner of the extension run ALTER EXTENSION idempotency UPDATE.';
        EXIT install;
    END IF;

    -- The function is read and not called, since its owner may be less trusted than the caller.
    SELECT substring(pg_get_functiondef(pg_proc.oid) FROM '''([0-9]+[.][0-9]+[.][0-9]+)'''), proowner
    INTO installed_version, installer
    FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = 'idempotency' AND proname = 'portable_version';

    -- The keys outlive the schema of the functions, which the portable script then puts back.
    SELECT nspname INTO api_schema FROM pg_type JOIN pg_namespace ON pg_namespace.oid = typnamespace
    WHERE typname = 'idem_result' AND typowner = installer ORDER BY pg_type.oid LIMIT 1;

    IF api_schema IS NOT NULL THEN
        EXIT install WHEN string_to_array(installed_version, '.')::integer[] >= this_version;
        IF NOT pg_has_role(installer, 'MEMBER')
           OR is_superuser AND NOT (SELECT rolsuper FROM pg_roles WHERE oid = installer) THEN
            kept_hint := concat('Log in as role ', installer, ', which installed it, and install again.');
            EXIT install;
        END IF;
    ELSIF wanted_schema = '' THEN
        -- A path names a tenant's schema before the shared one, and a tenant may be dropped. In the
        -- schema idempotency, only roles with the grant could name the functions.
        SELECT nspname INTO api_schema
        FROM unnest(caller_schemas) WITH ORDINALITY AS path (nspname, place) JOIN pg_namespace USING (nspname)
        WHERE nspname !~ '^pg_'
        ORDER BY has_schema_privilege(oid, 'CREATE') DESC, nspname = 'idempotency', place DESC LIMIT 1;
        IF NOT FOUND THEN
            RAISE 'no schema has been selected to create in'
                USING ERRCODE = 'invalid_schema_name',
                      HINT = 'Name the schema that is to hold the functions, or add it to search_path.';
        END IF;
    ELSE
        api_schema := wanted_schema;
        IF to_regnamespace(quote_ident(api_schema)) IS NULL THEN
            EXECUTE concat('CREATE SCHEMA ', quote_ident(api_schema));
            IF api_schema <> 'idempotency' THEN
                EXECUTE concat('GRANT USAGE ON SCHEMA ', quote_ident(api_schema), ' TO PUBLIC');
            ELSE
                -- A grant on this schema opens the keys, so it keeps none from default privileges.
                EXECUTE (SELECT concat('REVOKE ALL ON SCHEMA idempotency FROM PUBLIC', string_agg(', ' || grantee::regrole, ''))
                         FROM pg_namespace, aclexplode(nspacl)
                         WHERE nspname = 'idempotency' AND grantee NOT IN (0, nspowner));
            END IF;
        END IF;
    END IF;

    -- An older library lacks what the package calls, and Citus can distribute only the portable edition.
    -- PostgreSQL creates no extension in a schema whose name has a quote or starts a comment.
    IF installer IS NULL
       AND api_schema !~ '["$''[.backslash.][.newline.][.carriage-return.]]|--|/[*]|[*]/'
       AND has_database_privilege(current_database(), 'CREATE')
       AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')
       AND (SELECT string_to_array(default_version, '.')::integer[] >= this_version
            FROM pg_available_extensions WHERE name = 'idempotency') THEN
        EXECUTE concat('CREATE EXTENSION idempotency SCHEMA ', quote_ident(api_schema));
    ELSE
        PERFORM set_config('search_path', quote_ident(api_schema), true);
        EXECUTE $portable$
-- @steps install.sql
$portable$;
        PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    END IF;
END install;

IF kept_hint IS NOT NULL AND string_to_array(installed_version, '.')::integer[] < this_version THEN
    RAISE WARNING USING HINT = kept_hint,
        MESSAGE = concat('the database keeps version ', installed_version,
                         ' of idempotency, which is older than @version@');
END IF;
PERFORM set_config('search_path', caller_path, true);
END $installer$;
