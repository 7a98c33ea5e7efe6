-- What changes in a database that has version 0.3.0 or older.

-- Version 0.3.0 left these for the open transactions of 0.2.0.
DROP FUNCTION IF EXISTS idempotency.calls_purge(), idempotency.is_fired_early(),
    idempotency.purge_batch(regclass, bigint, timestamptz, timestamptz),
    idempotency.purge_table(regclass, bigint, boolean), idempotency.purge_in_passing(regclass),
    idempotency.touch(regclass, tid), idempotency.claim_unread(text, text, bigint, bytea),
    idempotency.max_open_claims(), idempotency.max_response_size(), idempotency.microseconds(interval),
    idempotency.before_claim(idempotency.key_store), idempotency.find_handler(text);

-- Knex damaged the script of 0.2.0 so that it opened begin_key, but not finish.
IF installed_version = '0.2.0' THEN
    lost_grants := has_function_privilege('public', to_regproc('idempotency.begin_key'), 'EXECUTE')
                   AND NOT has_function_privilege('public', to_regproc('idempotency.finish'), 'EXECUTE');
END IF;

-- The view has the new status interrupted.
-- @definitions install/view.sql
