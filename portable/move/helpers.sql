-- What both moves need. These last as long as the move.

-- The objects that both editions have. A move changes them in place, since users' objects name them.
CREATE FUNCTION pg_temp.shared_objects(api_schema regnamespace)
RETURNS TABLE (kind text, name text, owner regrole, acl aclitem[]) LANGUAGE sql AS $$
    SELECT 'FUNCTION', oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
    FROM pg_proc WHERE pronamespace = api_schema AND
-- @steps install/signatures.sql
    UNION ALL
    SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'c' THEN 'TYPE' ELSE 'TABLE' END,
           oid::regclass::text, relowner, relacl
    FROM pg_class
    WHERE relnamespace = 'idempotency'::regnamespace AND relname IN ('keys', 'key_store')
       OR relnamespace = api_schema AND relname = 'idem_result'
    UNION ALL
    SELECT 'SCHEMA', nspname, nspowner, nspacl FROM pg_namespace WHERE nspname = 'idempotency'
$$;

-- Their grants, each with the command that makes it.
CREATE FUNCTION pg_temp.shared_grants(api_schema regnamespace)
RETURNS TABLE (object text, grantee text, privilege text, command text) LANGUAGE sql AS $$
    SELECT object, role, privilege_type,
           concat_ws(' ', 'GRANT', privilege_type, 'ON', object, 'TO', role)
           || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
    FROM pg_temp.shared_objects(api_schema), aclexplode(acl) AS entry,
         concat(replace(kind, 'VIEW', 'TABLE'), ' ', name) AS object,
         coalesce(nullif(entry.grantee, 0)::regrole::text, 'PUBLIC') AS role
    WHERE entry.grantee <> owner
$$;

-- Gives the objects to a role, without their grants.
CREATE PROCEDURE pg_temp.hand_over(api_schema regnamespace, heir regrole) LANGUAGE plpgsql AS $$
DECLARE
    command text;
BEGIN
    FOREACH command IN ARRAY ARRAY(
        SELECT concat_ws(' ', 'REVOKE ALL ON', object, 'FROM', grantee, 'CASCADE')
        FROM pg_temp.shared_grants(api_schema)
        UNION ALL
        SELECT concat_ws(' ', 'ALTER', kind, name, 'OWNER TO', heir) FROM pg_temp.shared_objects(api_schema))
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- Takes every object out of the extension. Returns them as a command would name them.
CREATE FUNCTION pg_temp.empty_extension() RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    member text;
    -- A table's row type and a type's array go with them. They are members from PostgreSQL 17 on.
    members text[] := ARRAY(
        SELECT concat(type, ' ', identity) FROM pg_depend AS membership, pg_identify_object(classid, objid, 0)
        WHERE deptype = 'e' AND refclassid = 'pg_extension'::regclass
          AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'idempotency')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype = 'i'
                            AND (classid, objid) = (membership.classid, membership.objid))
        ORDER BY array_position('{function,view,table,type,schema}', type), objid DESC);
BEGIN
    FOREACH member IN ARRAY members LOOP
        EXECUTE 'ALTER EXTENSION idempotency DROP ' || member;
    END LOOP;
    RETURN members;
END $$;
