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

-- @steps install/prepare.sql

IF installed_version IS NULL THEN
-- @definitions install/table.sql
END IF;

-- @definitions install/view.sql
-- @definitions protocol/time.sql
-- @definitions protocol/settings.sql
-- @definitions protocol/rights.sql
-- @definitions protocol/arguments.sql
-- @definitions protocol/fingerprint.sql
-- @definitions protocol/locks.sql
-- @definitions protocol/rows.sql
-- @definitions purge/purge.sql
-- @definitions protocol/take.sql
-- @definitions protocol/decide.sql
-- @definitions protocol/begin.sql
-- @definitions protocol/finish.sql
-- @definitions protocol/handler.sql
-- @definitions protocol/commit.sql
-- @definitions protocol/operators.sql
-- @definitions protocol/api.sql
-- @definitions citus/distribute.sql
-- @steps install/grants.sql
PERFORM idempotency.adapt_to_citus();

-- A SECURITY DEFINER function, through which some tools run their migrations, may not set the role.
IF current_setting('role') <> caller_role THEN PERFORM set_config('role', caller_role, true); END IF;
PERFORM set_config('search_path', caller_path, true),
        set_config('client_min_messages', caller_messages, true);
END $install$;
