-- The one-call guards, idem_once and idem_call.
\i sql/lib/setup.sql

SELECT idem_once('event', '1') AS first, idem_once('event', '1.0') AS second, key_locks();
SELECT idem_once('event', '1'), failure($$ SELECT idem_once('event', '2') $$);
SELECT outcome, response, is_ahead(expires_at, '24h'), attempt FROM idem_begin('event', '1');

-- Duplicates within a statement count once, and a second run finds nothing to do.
PREPARE load AS
WITH fresh AS MATERIALIZED (
    SELECT n FROM (SELECT n % 3 AS n FROM generate_series(1, 9) AS n ORDER BY 1) AS sorted
    WHERE idem_once(n::text, scope => 'load'))
INSERT INTO payments (amount) SELECT n FROM fresh RETURNING amount;
EXECUTE load;
EXECUTE load;

-- A leased or abandoned key is neither spent nor free.
SELECT (idem_begin('leased', lease => '1h')).outcome, (idem_begin('abandoned', lease => '1us')).outcome;
SELECT idem_once('leased');
\echo :LAST_ERROR_SQLSTATE
SELECT failure($$ SELECT idem_once('abandoned') $$), key_locks();

-- idem_call is safe in autocommit.
TRUNCATE payments RESTART IDENTITY;
CREATE FUNCTION "Charge; v2"(request jsonb) RETURNS jsonb LANGUAGE sql RETURN charge(request);
SELECT outcome, response, response_status FROM idem_call('k', 'charge', '{"amount": 1}');
SELECT outcome, response FROM idem_call('k', 'charge', '{"amount": 1}');
SELECT outcome, response FROM idem_call('k2', 'Fixture."Charge; v2"', '{"amount": 2}');
SELECT failure($$ SELECT idem_call('k', 'charge', '{"amount": 3}') $$);
SELECT outcome FROM idem_call('leased', 'charge');

-- A handler may get and give NULL, and may return its argument.
CREATE FUNCTION echo(request jsonb) RETURNS jsonb LANGUAGE plpgsql STRICT
AS $$ BEGIN RAISE NOTICE 'called'; RETURN request; END $$;
SELECT outcome, response FROM idem_call('null', 'echo');
SELECT outcome, response FROM idem_call('echo', 'echo', '[1]');
CREATE FUNCTION strip_nulls(jsonb) RETURNS jsonb LANGUAGE internal STRICT AS 'jsonb_strip_nulls';
SELECT outcome, response FROM idem_call('built in', 'strip_nulls', '{"a": null}');

-- A handler's error leaves neither a key nor its work.
CREATE FUNCTION fail(request jsonb) RETURNS jsonb LANGUAGE plpgsql
AS $$ BEGIN PERFORM charge(request); RAISE 'card declined'; END $$;
SELECT failure($$ SELECT idem_call('failed', 'fail', '{"amount": 4}') $$);
SELECT outcome, key_locks() FROM idem_lookup('failed');

-- The name is a name, never SQL, and of a function that fits the request.
CREATE PROCEDURE a_procedure(request jsonb) LANGUAGE sql AS 'SELECT 1';
SELECT failure(format($$ SELECT idem_call('unhandled', %L) $$, handler))
FROM unnest(ARRAY['missing', '', 'charge(jsonb)', 'charge(''{}''); SELECT charge', '"charge',
                  'a.b.c.d', 'fixture.', 'no_schema.charge', 'jsonb_typeof', 'jsonb_array_elements',
                  'a_procedure', 'noise']) AS handler;

-- Guards nest, on other keys.
CREATE FUNCTION order_and_pay(request jsonb) RETURNS jsonb LANGUAGE sql
RETURN (idem_call(request->>'payment', 'charge', request)).response;
SELECT outcome, response FROM idem_call('order 1', 'order_and_pay', '{"payment": "p", "amount": 5}');
SELECT outcome, response FROM idem_call('order 2', 'order_and_pay', '{"payment": "p", "amount": 5}');
SELECT failure($$ SELECT idem_call('itself', 'order_and_pay', '{"payment": "itself"}') $$);

-- A handler that gives the key away does not get its work committed.
CREATE FUNCTION let_go(request jsonb) RETURNS jsonb LANGUAGE sql
AS $$ SELECT idem_release('let go'); SELECT charge(request) $$;
SELECT failure($$ SELECT idem_call('let go', 'let_go', '{"amount": 6}') $$);
SELECT amount FROM payments ORDER BY id;

\i sql/lib/teardown.sql
