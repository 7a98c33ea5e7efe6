-- The portable edition of idempotency @version@. This installs it or upgrades it, and is safe to run
-- again. It is one statement, so that it is one transaction under every migration tool.
DO $install$
DECLARE
    caller_path text := pg_catalog.current_setting('search_path');
    caller_role text := pg_catalog.current_setting('role');
    caller_messages text := pg_catalog.current_setting('client_min_messages');
    caller_triggers text := pg_catalog.current_setting('citus.enable_unsafe_triggers', true);
    caller_schemas name[] := pg_catalog.current_schemas(false);
    api_schema name; -- where the functions and their type go
    has_type boolean;
    installed_version text;
    installer regrole;
    earlier_objects oid[];
    lost_grants boolean := false; -- whether those must get their grants anew
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- @steps install/prepare.sql

-- Citus would warn of each function that it keeps from the workers until the keys are distributed.
PERFORM set_config('client_min_messages', 'error', true);

IF installed_version IS NULL THEN
-- @definitions install/table.sql
ELSIF to_regclass('idempotency.route') IS NOT NULL THEN
    -- Citus needs these to change a distributed table that has triggers.
    PERFORM set_config('citus.multi_shard_modify_mode', 'sequential', true),
            set_config('citus.enable_unsafe_triggers', 'on', true);
END IF;

IF NOT has_type THEN
-- @definitions install/type.sql
END IF;

-- @upgrades

IF to_regclass('idempotency.keys') IS NULL THEN
-- @definitions install/view.sql
END IF;

-- @definitions install/version.sql
-- @definitions protocol/time.sql
-- @definitions protocol/settings.sql
-- @definitions protocol/rights.sql
-- @definitions protocol/arguments.sql
-- @definitions protocol/fingerprint.sql
-- @definitions protocol/locks.sql
-- @definitions protocol/rows.sql
-- @definitions purge/purge.sql
-- @definitions protocol/take.sql
-- @definitions protocol/placement.sql
-- @definitions protocol/decide.sql
-- @definitions protocol/begin.sql
-- @definitions protocol/short.sql
-- @definitions protocol/owner.sql
-- @definitions protocol/finish.sql
-- @definitions protocol/spend.sql
-- @definitions protocol/members.sql
-- @definitions protocol/handler.sql
-- @definitions protocol/insert.sql
-- @definitions protocol/commit.sql
-- @definitions protocol/operators.sql
-- @definitions protocol/api.sql
-- @definitions protocol/work.sql
-- @definitions citus/distribute.sql
-- @steps install/grants.sql
PERFORM idempotency.adapt_to_citus();

IF installed_version IS NOT NULL THEN
    IF NOT EXISTS (SELECT FROM pg_stat_activity
                   WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()) THEN
-- @steps install/retired.sql
    END IF;
END IF;

-- A SECURITY DEFINER function, through which some tools run their migrations, may not set the role.
IF current_setting('role') <> caller_role THEN PERFORM set_config('role', caller_role, true); END IF;
IF caller_triggers <> '' THEN PERFORM set_config('citus.enable_unsafe_triggers', caller_triggers, true); END IF;
PERFORM set_config('search_path', caller_path, true),
        set_config('client_min_messages', caller_messages, true);
END $install$;
