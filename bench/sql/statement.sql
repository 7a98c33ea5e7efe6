-- One payment in one statement: a hand-written function that calls idem_begin and idem_finish, and
-- the ordinary function that idem_call guards. Both answer with the payment's row, as idem_insert does.
CREATE FUNCTION add_payment(account integer, amount bigint) RETURNS payments LANGUAGE plpgsql AS $$
DECLARE
    payment payments;
BEGIN
    INSERT INTO payments (account, amount) VALUES (account, amount) RETURNING * INTO payment;
    RETURN payment;
END $$;

CREATE FUNCTION by_hand(k text, request jsonb) RETURNS idem_result LANGUAGE plpgsql AS $$
DECLARE
    claim idem_result := idem_begin(k, request);
BEGIN
    IF claim.outcome <> 'new' THEN RETURN claim; END IF;
    RETURN idem_finish(k, to_jsonb(add_payment((request->>'account')::integer, (request->>'amount')::bigint)));
END $$;
