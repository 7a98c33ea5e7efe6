-- A batch that commits merchant by merchant. If it fails halfway, run all of it again: the lines
-- that are paid are skipped, and a paid line that has since changed is listed in rejected_lines.

CREATE TABLE settlement_lines (
    batch     text NOT NULL,
    reference text NOT NULL,
    merchant  text NOT NULL,
    amount    bigint NOT NULL
);
CREATE INDEX ON settlement_lines (batch, merchant);
CREATE TABLE payouts (merchant text NOT NULL, amount bigint NOT NULL);
CREATE TABLE rejected_lines (LIKE settlement_lines, PRIMARY KEY (batch, reference, merchant, amount));

CREATE PROCEDURE settle(batch_name text) LANGUAGE plpgsql AS $$
DECLARE
    payee text;
BEGIN
    FOR payee IN
        SELECT DISTINCT merchant FROM settlement_lines WHERE batch = batch_name ORDER BY merchant
    LOOP
        -- A key is spent once idem_try is evaluated, so every other filter comes before it, where
        -- the planner can't reorder them. The sort keeps two runs from deadlocking.
        WITH due AS MATERIALIZED (
            SELECT reference, amount FROM settlement_lines
            WHERE batch = batch_name AND merchant = payee AND amount > 0
            ORDER BY reference
        ), tried AS MATERIALIZED (
            SELECT reference, amount,
                   idem_try(reference, jsonb_build_array(payee, amount), scope => 'settlement',
                            ttl => '90 days') AS outcome
            FROM due
        ), rejected AS (
            INSERT INTO rejected_lines
            SELECT batch_name, reference, payee, amount FROM tried WHERE outcome = 'mismatch'
            ON CONFLICT DO NOTHING
        )
        INSERT INTO payouts SELECT payee, sum(amount) FROM tried WHERE outcome = 'new' HAVING count(*) > 0;
        COMMIT;
    END LOOP;
END $$;
