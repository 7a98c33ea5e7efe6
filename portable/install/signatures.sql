-- The public functions, as a condition on pg_proc. A user's overload is none of them.
concat(proname, '(', oidvectortypes(proargtypes), ')') IN (
    'idem_begin(text, jsonb, text, interval, interval, interval, bytea, timestamp with time zone)',
    'idem_finish(text, jsonb, text, integer, bytea, uuid)',
    'idem_checkpoint(text, jsonb, text, interval, uuid)',
    'idem_release(text, text, uuid)',
    'idem_spend(text, text, uuid, boolean)', 'idem_forget(text, text, uuid)',
    'idem_extend(text, interval, text, uuid)',
    'idem_once(text, jsonb, text, interval, timestamp with time zone)',
    'idem_try(text, jsonb, text, interval, timestamp with time zone)',
    'idem_call(text, text, jsonb, text, interval, interval, timestamp with time zone)',
    'idem_insert(text, regclass, jsonb, text, interval, interval, timestamp with time zone, text[])',
    'idem_lookup(text, text)', 'idem_recover(text, text, interval)', 'idem_holder(text, text)',
    'idem_purge(bigint)', 'idem_redact(text, text, jsonb, integer, bytea)', 'idem_stats()', 'idem_health()')
