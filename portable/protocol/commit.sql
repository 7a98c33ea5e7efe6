-- What happens at COMMIT or PREPARE TRANSACTION: an open claim is refused, and some transactions
-- purge. That late, a purge holds its row locks for the shortest time.

-- Writes a row anew, which puts the trigger at the end of the queue. row_id becomes NULL if the row
-- is gone, or if is_claim is wrong about it.
--
-- SET CONSTRAINTS ALL IMMEDIATE fires the trigger too. Only then does it fire again at once, which
-- tells that from a commit, and it is deferred again.
CREATE OR REPLACE FUNCTION idempotency.requeue(key_table regclass, trigger_name name, is_claim boolean,
                                               INOUT row_id tid, OUT is_early boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    touch text := format($query$
        UPDATE %s SET fingerprint = fingerprint, ttl_microseconds = coalesce(ttl_microseconds, 0)
        WHERE ctid = $1 AND (expires_at IS NOT DISTINCT FROM '-infinity') = $2 RETURNING ctid $query$, key_table);
BEGIN
    PERFORM set_config('idempotency_state.touching', 'on', true);
    EXECUTE touch INTO row_id USING currtid2(key_table::text, row_id), is_claim;
    is_early := current_setting('idempotency_state.touching') = 'off';
    PERFORM set_config('idempotency_state.touching', 'off', true);
    IF NOT is_early THEN RETURN; END IF;

    EXECUTE format('SET CONSTRAINTS idempotency.%I DEFERRED', trigger_name);
    EXECUTE touch INTO row_id USING row_id, is_claim;
    PERFORM set_config('idempotency_state.purge_round', '0', true),
            set_config('idempotency_state.early_events',
                       idempotency.counter('idempotency_state.open_claims')::text, true);
END $$;

-- Adds up the transaction's shares, and purges once for all of them. It must not wait for anything
-- after that, as the check of a deferred foreign key would, or it could deadlock with a request that
-- reuses a purged key. So one row first goes to the end of the queue, twice.
CREATE OR REPLACE FUNCTION idempotency.purge_last(key_table regclass, trigger_name name, row_id tid, share integer)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    awaited text := coalesce(current_setting('idempotency_state.purge_row', true), '');
    owed integer := idempotency.counter('idempotency_state.purge_keys');
    round integer := idempotency.counter('idempotency_state.purge_round') + 1;
BEGIN
    IF idempotency.is_off('idempotency.purge') OR current_setting('transaction_read_only') = 'on'
       OR current_setting('session_replication_role') = 'replica' THEN
        RETURN;
    ELSIF awaited <> concat(key_table, row_id) THEN
        PERFORM set_config('idempotency_state.purge_keys', least(owed + share, 1e9)::text, true);
        IF awaited <> '' THEN RETURN; END IF;
        round := 1;
    END IF;

    BEGIN
        IF round <= 2 THEN
            PERFORM set_config('idempotency_state.purge_round', round::text, true);
            row_id := (idempotency.requeue(key_table, trigger_name, false, row_id)).row_id;
            PERFORM set_config('idempotency_state.purge_row', coalesce(key_table || row_id::text, ''), true);
            RETURN;
        END IF;
        PERFORM idempotency.purge_in_passing(key_table, owed);
        IF idempotency.is_distributed() THEN PERFORM idempotency.purge_neighbour(owed); END IF;
    EXCEPTION
        -- An old snapshot shows rows that another purge has deleted since, and a shard may be moving.
        WHEN serialization_failure OR lock_not_available THEN NULL;
        WHEN OTHERS THEN RAISE WARNING 'could not purge expired idempotency keys: %', SQLERRM;
    END;
END $$;

CREATE OR REPLACE FUNCTION idempotency.refuse_open_claim(key text, scope text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'cannot commit with an idempotency key that is begun but not finished'
        USING ERRCODE = 'ID004', DETAIL = idempotency.name_key(key, scope),
              HINT = 'In autocommit mode each statement commits alone. Put idem_begin, the work and '
                     'idem_finish between BEGIN and COMMIT or in one function, or use idem_call. '
                     'To give the key up, call idem_release.';
END $$;

CREATE OR REPLACE FUNCTION idempotency.before_commit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_open boolean;
    share integer;
BEGIN
    -- Where PUBLIC may execute this, it must not lend the installer's rights to another table.
    IF TG_TABLE_SCHEMA <> 'idempotency' THEN RETURN NULL; END IF;

    -- A claim that has a newer version is finished, released or requeued. That takes no query.
    IF NEW.expires_at = '-infinity' AND currtid2(TG_RELID::regclass::text, NEW.ctid) = NEW.ctid THEN
        EXECUTE format('SELECT true FROM %s WHERE ctid = $1', TG_RELID::regclass)
        INTO is_open USING NEW.ctid;
    END IF;
    IF is_open IS NULL AND NEW.expires_at = '-infinity' AND NOT idempotency.has_purge_duty(NEW.key, NEW.scope) THEN
        RETURN NULL;
    END IF;

    IF current_setting('idempotency_state.touching', true) = 'on' THEN
        PERFORM set_config('idempotency_state.touching', 'off', true);
    ELSIF is_open IS NULL THEN
        IF idempotency.is_set('idempotency_state.loop_cursors') THEN
            PERFORM idempotency.refuse_if_ending() WHERE idempotency.is_loop_open();
        END IF;
        -- A share is in keys of 32 kB, and is four times what came.
        share := CASE WHEN idempotency.has_purge_duty(NEW.key, NEW.scope) THEN 128 ELSE 0 END
                 + (coalesce(pg_column_size(NEW.response), 0) + coalesce(pg_column_size(NEW.response_body), 0)) / 8192;
        IF share > 0 THEN PERFORM idempotency.purge_last(TG_RELID, TG_NAME, NEW.ctid, share); END IF;
    ELSIF NOT (idempotency.requeue(TG_RELID, TG_NAME, true, NEW.ctid)).is_early THEN
        -- SET CONSTRAINTS goes on to fire the other open claims, though the trigger is deferred by
        -- now. Each will fire again, so too high a count only delays the refusal.
        IF idempotency.counter('idempotency_state.early_events') <= 0 THEN
            PERFORM idempotency.refuse_open_claim(NEW.key, NEW.scope);
        END IF;
        PERFORM set_config('idempotency_state.early_events',
                           (idempotency.counter('idempotency_state.early_events') - 1)::text, true);
    END IF;
    RETURN NULL;
END $$;

DO $$
DECLARE
    modes jsonb := (SELECT jsonb_object_agg(tgname, tgenabled) FROM pg_trigger
                    WHERE tgrelid = 'idempotency.key_store'::regclass);
BEGIN
    -- Every insert parses the condition anew, so it is the shortest that will do. It holds for claims
    -- and leases, and for those finished keys that have to purge.
    IF modes -> 'before_commit' IS NULL THEN
        CREATE CONSTRAINT TRIGGER before_commit AFTER INSERT OR UPDATE OF fingerprint
        ON idempotency.key_store INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.ttl_microseconds IS NOT NULL)
        EXECUTE FUNCTION idempotency.before_commit();
    END IF;

    -- A loader sets session_replication_role to skip triggers, and must still not commit a claim. A
    -- subscription does so too, but runs no query, and is not allowed to defer a trigger.
    IF modes -> 'before_loader_commit' IS NULL THEN
        CREATE CONSTRAINT TRIGGER before_loader_commit AFTER INSERT OR UPDATE OF fingerprint
        ON idempotency.key_store INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.expires_at = '-infinity' AND current_query() IS NOT NULL)
        EXECUTE FUNCTION idempotency.before_commit();
    END IF;

    -- This also repairs what ENABLE TRIGGER ALL has done, as in a restore with --disable-triggers.
    IF modes ->> 'before_loader_commit' IS DISTINCT FROM 'R' THEN
        ALTER TABLE idempotency.key_store ENABLE REPLICA TRIGGER before_loader_commit;
    END IF;
END $$;
