-- A consumer of webhooks or queue messages that arrive at least once.
--
-- Acknowledge a delivery after the commit, whether this returned true or false. After an error,
-- don't: the key was rolled back with the work, and the next delivery tries again.

CREATE TABLE balances (account text PRIMARY KEY, amount bigint NOT NULL);

-- event is like {"id": "evt_1", "delivery": 2, "data": {"account": "a", "amount": 100}}.
CREATE FUNCTION receive_event(sender text, event jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- The request is only what every delivery repeats, without attempt counts or signatures.
    -- The ttl must outlast the sender's retries, and any replay of its dead letters.
    IF NOT idem_once(event->>'id', event->'data', scope => 'event:' || sender, ttl => '30 days') THEN
        RETURN false;
    END IF;

    INSERT INTO balances VALUES (event->'data'->>'account', (event->'data'->>'amount')::bigint)
    ON CONFLICT (account) DO UPDATE SET amount = balances.amount + excluded.amount;
    RETURN true;
END $$;
