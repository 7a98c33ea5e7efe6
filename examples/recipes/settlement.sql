-- A batch that commits merchant by merchant. If it fails halfway, run all of it again: the lines
-- that are paid are skipped, and a paid line that has since changed is error ID001.

CREATE TABLE settlement_lines (
    batch     text NOT NULL,
    reference text NOT NULL,
    merchant  text NOT NULL,
    amount    bigint NOT NULL
);
CREATE INDEX ON settlement_lines (batch, merchant);
CREATE TABLE payouts (merchant text NOT NULL, amount bigint NOT NULL);

CREATE PROCEDURE settle(batch_name text) LANGUAGE plpgsql AS $$
DECLARE
    payee text;
BEGIN
    FOR payee IN
        SELECT DISTINCT merchant FROM settlement_lines WHERE batch = batch_name ORDER BY merchant
    LOOP
        -- A key is spent once idem_once is evaluated, so every other filter comes before it, where
        -- the planner can't reorder them. The sort keeps two runs from deadlocking.
        WITH due AS MATERIALIZED (
            SELECT reference, amount FROM settlement_lines
            WHERE batch = batch_name AND merchant = payee AND amount > 0
            ORDER BY reference
        ), unpaid AS MATERIALIZED (
            SELECT amount FROM due
            WHERE idem_once(reference, jsonb_build_array(payee, amount), scope => 'settlement',
                            ttl => '90 days')
        )
        INSERT INTO payouts SELECT payee, sum(amount) FROM unpaid HAVING count(*) > 0;
        COMMIT;
    END LOOP;
END $$;
