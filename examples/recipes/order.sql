-- An order that takes its stock once. A refusal is an answer too, and replays.

CREATE TABLE stock (
    sku       text PRIMARY KEY,
    available integer NOT NULL CHECK (available >= 0)
);
CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, user_id bigint NOT NULL);
CREATE TABLE order_lines (
    order_id bigint NOT NULL REFERENCES orders,
    sku      text NOT NULL REFERENCES stock,
    quantity integer NOT NULL CHECK (quantity > 0)
);

-- items is like {"tea": 2, "mug": 1}.
CREATE FUNCTION place_order(user_id bigint, key text, items jsonb)
RETURNS idem_result LANGUAGE plpgsql AS $$
DECLARE
    scope text := 'order:' || user_id;
    claim idem_result := idem_begin(key, items, scope => scope, wait => '10s');
    order_id bigint;
    item record;
BEGIN
    IF claim.outcome <> 'new' THEN RETURN claim; END IF;
    IF items IS NULL OR items = '{}' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an order needs at least one item';
    END IF;

    -- The claim is taken outside this block, so that undoing the work keeps it.
    BEGIN
        INSERT INTO orders (user_id) VALUES (user_id) RETURNING id INTO order_id;
        -- Sorted, so that two orders can't deadlock on the stock.
        FOR item IN SELECT * FROM jsonb_each_text(items) AS _(sku, quantity) ORDER BY sku LOOP
            UPDATE stock SET available = available - item.quantity::integer WHERE sku = item.sku;
            INSERT INTO order_lines VALUES (order_id, item.sku, item.quantity::integer);
        END LOOP;
    EXCEPTION WHEN check_violation OR foreign_key_violation THEN
        -- Only a refusal is caught. Any other error rolls back, and the retry runs afresh.
        RETURN idem_finish(key, '{"error": "these items are not available"}', scope => scope,
                           response_status => 422);
    END;

    RETURN idem_finish(key, jsonb_build_object('order_id', order_id), scope => scope,
                       response_status => 201);
END $$;
