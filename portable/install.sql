-- The portable edition of idempotency @version@. This installs it or upgrades it, and is safe to run
-- again. It is one statement, so that it is one transaction under every migration tool.
DO $install$
DECLARE
    caller_path text := pg_catalog.current_setting('search_path');
    caller_role text := pg_catalog.current_setting('role');
    caller_messages text := pg_catalog.current_setting('client_min_messages');
    api_schema name := pg_catalog.current_schema(); -- where the functions and their type go
    installed_version text;
    installer regrole;
    earlier_objects oid[];
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- Citus would warn of each function that it keeps from the workers until the keys are distributed.
IF to_regclass('pg_dist_node') IS NOT NULL THEN
    PERFORM set_config('client_min_messages', 'error', true);
END IF;

-- @steps prepare.sql

IF installed_version IS NULL THEN
-- @definitions table.sql
END IF;

-- @definitions view.sql
-- @definitions time.sql
-- @definitions settings.sql
-- @definitions rights.sql
-- @definitions arguments.sql
-- @definitions fingerprint.sql
-- @definitions locks.sql
-- @definitions rows.sql
-- @definitions purge.sql
-- @definitions take.sql
-- @definitions decide.sql
-- @definitions begin.sql
-- @definitions finish.sql
-- @definitions handler.sql
-- @definitions commit.sql
-- @definitions operators.sql
-- @definitions api.sql
-- @definitions citus.sql
-- @steps grants.sql
PERFORM idempotency.adapt_to_citus();

-- A SECURITY DEFINER function, through which some tools run their migrations, may not set the role.
IF current_setting('role') <> caller_role THEN PERFORM set_config('role', caller_role, true); END IF;
PERFORM set_config('search_path', caller_path, true),
        set_config('client_min_messages', caller_messages, true);
END $install$;
