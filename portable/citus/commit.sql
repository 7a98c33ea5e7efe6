-- What happens at the commit of a transaction that has sent a call to another node.
--
-- A deferred trigger would need a write on this node. But PostgreSQL also runs the query of a cursor
-- WITH HOLD just before a commit, and before Citus tells any worker to commit.

-- Citus commits on a single worker first and here afterwards, even if the transaction has written
-- to a table that Citus does not manage. A failure in between would keep the key and lose the work.
-- An INSERT from a local query makes Citus use two phases, though it has no row.
CREATE OR REPLACE FUNCTION idempotency.commit_in_two_phases() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO idempotency.route SELECT unnest('{}'::text[]);
END $$;

-- The worker would refuse an open claim too, but Citus would turn its error into XX000.
CREATE OR REPLACE FUNCTION idempotency.refuse_sent_claims(claims jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claim jsonb;
BEGIN
    FOR claim IN SELECT jsonb_object_keys(claims) LOOP
        -- A function that was delegated to the worker may have finished it there.
        IF (idempotency.send_lookup(claim ->> 0, claim ->> 1)).outcome = 'in_progress' THEN
            PERFORM idempotency.refuse_open_claim(claim ->> 0, claim ->> 1);
        END IF;
    END LOOP;
END $$;

-- Notes a call that was sent. is_claimed tells whether it opened or closed a claim, or is NULL.
CREATE OR REPLACE FUNCTION idempotency.watch_commit(key text, scope text, is_claimed boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    claims jsonb := nullif(current_setting('idempotency_state.sent_claims', true), '');
    claim text := jsonb_build_array(key, scope);
BEGIN
    IF claims IS NULL THEN
        -- The cursor outlives its transaction.
        IF EXISTS (SELECT FROM pg_cursors WHERE name = 'idempotency_commit') THEN
            EXECUTE 'CLOSE idempotency_commit';
        END IF;
        EXECUTE $sql$
            DECLARE idempotency_commit NO SCROLL CURSOR WITH HOLD FOR
            SELECT CASE WHEN current_setting('idempotency_state.sent_claims') NOT IN ('', '{}')
                        THEN idempotency.refuse_sent_claims(current_setting('idempotency_state.sent_claims')::jsonb) END,
                   CASE WHEN pg_current_xact_id_if_assigned() IS NOT NULL
                        THEN idempotency.commit_in_two_phases() END $sql$;
        claims := '{}';
    END IF;

    claims := CASE is_claimed WHEN true THEN claims || jsonb_build_object(claim, true)
                              WHEN false THEN claims - claim
                              ELSE claims END;
    PERFORM set_config('idempotency_state.sent_claims', claims::text, true);
END $$;

-- A write on a worker gives this transaction no id, but it does lock the table here. A function that
-- Citus is forced to delegate does not even that, so then any work on a worker counts.
CREATE OR REPLACE FUNCTION idempotency.may_have_delegated() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (get_current_transaction_id()).transaction_number = 0 THEN RETURN false; END IF;
    RETURN EXISTS (SELECT FROM pg_dist_object WHERE force_delegation);
END $$;

CREATE OR REPLACE FUNCTION idempotency.has_written() RETURNS boolean
LANGUAGE sql
RETURN current_setting('transaction_read_only') = 'off'
       AND (pg_current_xact_id_if_assigned() IS NOT NULL OR idempotency.may_have_delegated())
    OR idempotency.holds_write_lock();
