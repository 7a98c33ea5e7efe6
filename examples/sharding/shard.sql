-- Run on every shard. An account's payments and its keys are both here, so they commit together.
CREATE EXTENSION idempotency;

CREATE TABLE payments (
    -- A sequence would give out the same numbers on every shard.
    id      uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    account text NOT NULL,
    key     text NOT NULL,
    amount  bigint NOT NULL CHECK (amount > 0)
);

-- The whole request is one call, because PL/Proxy commits each call on its own.
CREATE FUNCTION create_payment(account text, key text, request jsonb,
                               OUT outcome text, OUT response jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    claim idem_result := idem_begin(key, request, scope => account);
    payment_id uuid;
BEGIN
    IF claim.outcome = 'new' THEN
        INSERT INTO payments (account, key, amount)
        VALUES (account, key, (request->>'amount')::bigint)
        RETURNING id INTO payment_id;
        claim := idem_finish(key, jsonb_build_object('payment_id', payment_id), scope => account);
    END IF;
    outcome := claim.outcome;
    response := claim.response;
END $$;
