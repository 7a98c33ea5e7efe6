-- A staging table that drops the rows it has seen before, so that a file can be loaded twice,
-- even after its rows have been processed and deleted. A row that has changed since it was seen
-- goes to rejected_transfers.
--
-- Put such a trigger only on a table that is never updated and holds nothing for long: it also
-- drops rows on an UPDATE across partitions and on a data-only restore. See ../README.md.

CREATE TABLE staged_transfers (reference text NOT NULL, account text NOT NULL, amount bigint NOT NULL);
CREATE TABLE rejected_transfers (LIKE staged_transfers, PRIMARY KEY (reference, account, amount));

-- With its own search_path, it finds idem_try whatever the loader's is.
CREATE FUNCTION skip_seen_transfer() RETURNS trigger LANGUAGE plpgsql
SET search_path FROM CURRENT AS $$
BEGIN
    -- Columns by name: with to_jsonb(NEW), adding one would make every old row another request.
    CASE idem_try(NEW.reference, jsonb_build_array(NEW.account, NEW.amount), scope => 'transfer',
                  ttl => '90 days')
        WHEN 'new' THEN
            RETURN NEW;
        WHEN 'mismatch' THEN
            INSERT INTO rejected_transfers VALUES (NEW.reference, NEW.account, NEW.amount)
            ON CONFLICT DO NOTHING;
        WHEN 'replay' THEN
            NULL;
    END CASE;
    RETURN NULL;
END $$;

CREATE TRIGGER skip_seen BEFORE INSERT ON staged_transfers
FOR EACH ROW EXECUTE FUNCTION skip_seen_transfer();
