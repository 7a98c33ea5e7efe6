-- Who may use keys: roles that were granted USAGE on the schema idempotency.
--
-- A function of the API passes current_user to an entry point in this schema, which runs as the
-- installer. Only a role that can name the schema can call an entry point itself and lie. Apart
-- from the granted roles, those are the members of pg_read_all_data and pg_write_all_data. So the
-- session's own roles, which nobody can forge, must not be such members without a grant.

CREATE OR REPLACE FUNCTION idempotency.reaches_all_schemas(who name) RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role(who, 'pg_read_all_data', 'MEMBER')
    OR pg_has_role(who, 'pg_write_all_data', 'MEMBER');

-- The role outside of all SECURITY DEFINER functions.
CREATE OR REPLACE FUNCTION idempotency.assumed_role() RETURNS name
LANGUAGE sql STABLE RETURN coalesce(nullif(current_setting('role'), 'none'), session_user);

-- True for most granted roles, with no query.
CREATE OR REPLACE FUNCTION idempotency.is_plainly_granted(who name) RETURNS boolean
LANGUAGE sql STABLE
RETURN has_schema_privilege(who, 'idempotency', CASE WHEN idempotency.reaches_all_schemas(who)
                                                     THEN 'USAGE WITH GRANT OPTION'
                                                     ELSE 'USAGE' END);

-- True for most calls that check_rights would pass.
CREATE OR REPLACE FUNCTION idempotency.is_plainly_allowed(caller name) RETURNS boolean
LANGUAGE sql STABLE
RETURN idempotency.is_plainly_granted(caller)
   AND (caller = session_user AND current_setting('role') = 'none'
        OR NOT idempotency.reaches_all_schemas(session_user));

-- membership is USAGE for the rights that the role has, and MEMBER for those that it can assume.
CREATE OR REPLACE FUNCTION idempotency.is_granted(who name, membership text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF idempotency.is_plainly_granted(who) THEN RETURN true; END IF;
    RETURN EXISTS (
        SELECT FROM pg_namespace, aclexplode(coalesce(nspacl, acldefault('n', nspowner)))
        WHERE nspname = 'idempotency' AND privilege_type = 'USAGE'
          AND (grantee = 0 OR pg_has_role(who, grantee, membership)));
END $$;

CREATE OR REPLACE FUNCTION idempotency.is_allowed(caller name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    assumed name := idempotency.assumed_role();
BEGIN
    RETURN idempotency.is_granted(coalesce(caller, assumed), 'USAGE')
       AND (NOT idempotency.reaches_all_schemas(assumed) OR idempotency.is_granted(assumed, 'MEMBER'))
       AND (NOT idempotency.reaches_all_schemas(session_user) OR idempotency.is_granted(session_user, 'MEMBER'));
END $$;

CREATE OR REPLACE FUNCTION idempotency.check_rights(caller name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF idempotency.is_allowed(caller) THEN RETURN; END IF;
    RAISE 'permission denied to use idempotency keys'
        USING ERRCODE = 'insufficient_privilege',
              HINT = 'Grant USAGE on the schema idempotency only to a service''s own role, because it opens '
                     'the keys of every scope. For the roles of end users, follow the recipe '
                     'examples/recipes/end_users.sql.';
END $$;

-- A restore without grants leaves every function open to all, and so does a new Citus worker.
CREATE OR REPLACE FUNCTION idempotency.check_installed_rights() RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_function_privilege('public', 'idempotency.redact(text, text, jsonb, integer, bytea)', 'EXECUTE') THEN
        RAISE 'the rights on the functions of idempotency are not as it installed them'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Run the script of the portable edition again.';
    END IF;
END $$;

-- Hosted services give anonymous roles every function in public, also in a restore, and idem_redact
-- destroys data. Such a grant shows in a needless one on idem_holder, which PUBLIC may execute.
CREATE OR REPLACE FUNCTION idempotency.refuse_blanket_grant() RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    assumed name := idempotency.assumed_role();
    blanketed regrole;
BEGIN
    IF idempotency.is_granted(assumed, 'USAGE') THEN RETURN; END IF;

    SELECT grantee INTO blanketed FROM pg_proc, aclexplode(proacl)
    WHERE proname IN ('idem_redact', 'idem_holder') AND pg_get_userbyid(proowner) = current_user
      AND grantee NOT IN (0, proowner) AND pg_has_role(assumed, grantee, 'USAGE')
    GROUP BY grantee HAVING count(DISTINCT proname) = 2;
    IF FOUND THEN
        RAISE 'permission denied for function idem_redact'
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = format('Role %s has it only through a grant on all functions.', blanketed),
                  HINT = 'If that is meant, also grant the role USAGE on the schema idempotency.';
    END IF;
END $$;
