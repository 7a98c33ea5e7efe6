-- What happens at COMMIT or PREPARE TRANSACTION: an open claim is refused, and some transactions
-- purge. That late, a purge holds its row locks for the shortest time.

-- Fires the trigger anew for a claim.
CREATE OR REPLACE FUNCTION idempotency.touch(key_table regclass, claim tid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE %s SET fingerprint = fingerprint WHERE ctid = $1', key_table) USING claim;
END $$;

CREATE OR REPLACE FUNCTION idempotency.refuse_open_claim(key text, scope text) RETURNS void
LANGUAGE plpgsql AS $$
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
BEGIN
    -- Where PUBLIC may execute this, it must not lend the installer's rights to another table.
    IF TG_TABLE_SCHEMA <> 'idempotency' THEN RETURN NULL; END IF;

    -- A claim that has a newer version is finished, released or touched. That takes no query.
    IF NEW.expires_at = '-infinity' AND currtid2(TG_RELID::regclass::text, NEW.ctid) = NEW.ctid THEN
        EXECUTE format('SELECT true FROM %s WHERE ctid = $1', TG_RELID::regclass)
        INTO is_open USING NEW.ctid;
    END IF;

    IF is_open IS NULL THEN
        IF idempotency.has_purge_duty(NEW.key, NEW.scope) THEN
            PERFORM idempotency.purge_in_passing(TG_RELID);
        END IF;
        RETURN NULL;
    END IF;

    -- SET CONSTRAINTS ALL IMMEDIATE fires the trigger too. To tell that from a commit, this touches
    -- the claim. Only an immediate trigger fires again at once, and that call defers it again.
    IF current_setting('idempotency_state.touching', true) = 'on' THEN
        PERFORM set_config('idempotency_state.touching', 'off', true);
        EXECUTE format('SET CONSTRAINTS %I.%I DEFERRED', TG_TABLE_SCHEMA, TG_NAME);
        PERFORM idempotency.touch(TG_RELID, NEW.ctid);
        RETURN NULL;
    END IF;

    PERFORM set_config('idempotency_state.touching', 'on', true);
    PERFORM idempotency.touch(TG_RELID, NEW.ctid);
    IF current_setting('idempotency_state.touching') = 'off' THEN
        PERFORM set_config('idempotency_state.early_events',
                           idempotency.counter('idempotency_state.open_claims')::text, true);
        RETURN NULL;
    END IF;

    -- The same command goes on to fire the other open claims, though the trigger is deferred by now.
    -- Each has been touched and will fire again, so too high a count only delays the refusal.
    IF idempotency.counter('idempotency_state.early_events') > 0 THEN
        PERFORM set_config('idempotency_state.touching', 'off', true),
                set_config('idempotency_state.early_events',
                           (idempotency.counter('idempotency_state.early_events') - 1)::text, true);
        RETURN NULL;
    END IF;

    PERFORM idempotency.refuse_open_claim(NEW.key, NEW.scope);
END $$;

DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_trigger
               WHERE tgrelid = 'idempotency.key_store'::regclass AND tgname = 'before_commit') THEN
        RETURN;
    END IF;

    -- Every insert parses the condition anew, so it is the shortest that will do. It holds for claims
    -- and leases, and for those keys of idem_once that have to purge.
    CREATE CONSTRAINT TRIGGER before_commit AFTER INSERT OR UPDATE OF fingerprint
    ON idempotency.key_store INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.ttl_microseconds IS NOT NULL)
    EXECUTE FUNCTION idempotency.before_commit();

    -- A loader sets session_replication_role to skip triggers, and must still not commit a claim. A
    -- subscription does so too, but runs no query, and is not allowed to defer a trigger.
    CREATE CONSTRAINT TRIGGER before_loader_commit AFTER INSERT OR UPDATE OF fingerprint
    ON idempotency.key_store INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.expires_at = '-infinity' AND current_query() IS NOT NULL)
    EXECUTE FUNCTION idempotency.before_commit();
END $$;

-- This also repairs what ENABLE TRIGGER ALL has done, as in a restore with --disable-triggers.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'idempotency.key_store'::regclass
                                        AND tgname = 'before_loader_commit' AND tgenabled <> 'R') THEN
        ALTER TABLE idempotency.key_store ENABLE REPLICA TRIGGER before_loader_commit;
    END IF;
END $$;
