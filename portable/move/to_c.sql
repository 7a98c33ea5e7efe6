-- Moves a database from the portable edition of idempotency @version@ to the C edition, with its keys
-- and grants. A superuser runs it, on a server that has the extension's files.
--
-- An extension adopts no objects that exist. So this creates the extension beside the edition, notes
-- how its objects are made, and then puts the edition's own objects, made alike, in their place.
DO $move$
DECLARE
    caller_path text := pg_catalog.current_setting('search_path');
    caller_role text := pg_catalog.current_setting('role');
    api_schema name;
    installer pg_catalog.regrole;
    superuser pg_catalog.regrole;
    intruder text;
    user_grants text[];
    owner_grants text[];
    definitions text[];
    members text[];
    command text;
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- @steps move/check_to_c.sql
-- @steps move/helpers.sql

user_grants := ARRAY(SELECT grants.command FROM pg_temp.shared_grants(quote_ident(api_schema)::regnamespace) AS grants);
DROP TRIGGER before_commit ON idempotency.key_store;
DROP TRIGGER before_loader_commit ON idempotency.key_store;
DROP SEQUENCE idempotency.purge_position;
-- @steps install/retired.sql

-- Out of the extension's way.
CREATE SCHEMA idempotency_api_moving;
FOR command IN
    SELECT concat_ws(' ', 'ALTER', kind, name, 'SET SCHEMA idempotency_api_moving')
    FROM pg_temp.shared_objects(quote_ident(api_schema)::regnamespace) WHERE kind IN ('FUNCTION', 'TYPE')
LOOP
    EXECUTE command;
END LOOP;
ALTER SCHEMA idempotency RENAME TO idempotency_moving;
IF api_schema = 'idempotency' THEN CREATE SCHEMA idempotency; END IF;

EXECUTE 'CREATE EXTENSION idempotency VERSION ''@version@'' SCHEMA ' || quote_ident(api_schema);
superuser := (SELECT relowner FROM pg_class WHERE oid = 'idempotency.key_store'::regclass);
-- The planner's support function is the C edition's alone, and the others need it.
definitions := ARRAY(
    SELECT unnest(ARRAY[pg_get_functiondef(support), concat('GRANT EXECUTE ON FUNCTION ', support, ' TO PUBLIC')])
    FROM to_regprocedure(quote_ident(api_schema) || '.idempotency_planner_support(internal)') AS support
    UNION ALL
    SELECT unnest(ARRAY[pg_get_functiondef(name::regprocedure),
                        concat('COMMENT ON FUNCTION ', name, ' IS ',
                               quote_nullable(obj_description(name::regprocedure, 'pg_proc')))])
    FROM pg_temp.shared_objects(quote_ident(api_schema)::regnamespace) WHERE kind = 'FUNCTION'
    UNION ALL SELECT 'CREATE OR REPLACE VIEW idempotency.keys AS ' || pg_get_viewdef('idempotency.keys')
    UNION ALL SELECT grants.command FROM pg_temp.shared_grants(quote_ident(api_schema)::regnamespace) AS grants);
owner_grants := ARRAY(SELECT concat_ws(' ', 'GRANT', privilege, 'ON', object, 'TO ')
                      FROM pg_temp.shared_grants(quote_ident(api_schema)::regnamespace)
                      WHERE grantee = 'pg_database_owner');

members := pg_temp.empty_extension();
FOREACH command IN ARRAY members LOOP EXECUTE 'DROP ' || command; END LOOP;

-- And back. The extension keeps the schema that it was created in.
IF api_schema = 'idempotency' THEN
    UPDATE pg_extension SET extnamespace = 'idempotency_moving'::regnamespace WHERE extname = 'idempotency';
    UPDATE pg_depend SET refobjid = 'idempotency_moving'::regnamespace
    WHERE classid = 'pg_extension'::regclass AND refclassid = 'pg_namespace'::regclass
      AND refobjid = 'idempotency'::regnamespace;
    DROP SCHEMA idempotency;
END IF;
ALTER SCHEMA idempotency_moving RENAME TO idempotency;
FOR command IN
    SELECT concat_ws(' ', 'ALTER', kind, name, 'SET SCHEMA', quote_ident(api_schema))
    FROM pg_temp.shared_objects('idempotency_api_moving') WHERE kind IN ('FUNCTION', 'TYPE')
LOOP
    EXECUTE command;
END LOOP;
DROP SCHEMA idempotency_api_moving;

-- pg_dump leaves out the grants that an object had when it joined, so the users' come last.
CALL pg_temp.hand_over(quote_ident(api_schema)::regnamespace, superuser);
FOREACH command IN ARRAY definitions LOOP EXECUTE command; END LOOP;
FOREACH command IN ARRAY members LOOP EXECUTE 'ALTER EXTENSION idempotency ADD ' || command; END LOOP;

-- pg_extension_config_dump does this, but only in an extension's script.
UPDATE pg_extension SET extconfig = ARRAY['idempotency.key_store'::regclass::oid], extcondition = '{""}'
WHERE extname = 'idempotency';

EXECUTE (SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc
         WHERE pronamespace = 'idempotency'::regnamespace AND proname = ANY ('{@inner_functions@}'));

IF NOT pg_has_role(installer, 'pg_database_owner', 'USAGE') THEN
    user_grants := user_grants || ARRAY(SELECT start || installer || ' WITH GRANT OPTION'
                                        FROM unnest(owner_grants) AS start);
END IF;
user_grants := ARRAY(SELECT unnest(user_grants) EXCEPT SELECT unnest(definitions));

-- Only its grantor can revoke a grant, so the database's owner makes those that it can.
FOREACH command IN ARRAY user_grants LOOP
    IF EXISTS (SELECT FROM unnest(owner_grants) AS start WHERE starts_with(command, start))
       AND has_schema_privilege('pg_database_owner', api_schema, 'USAGE') THEN
        SET LOCAL ROLE pg_database_owner;
    END IF;
    EXECUTE command;
    PERFORM set_config('role', caller_role, true);
END LOOP;

DROP ROUTINE pg_temp.shared_objects, pg_temp.shared_grants, pg_temp.hand_over, pg_temp.empty_extension;
PERFORM set_config('search_path', caller_path, true);
END $move$;
