-- How idem_insert and idem_call convert members, and which targets and handlers they tell apart.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

CREATE DOMAIN quantity AS smallint CHECK (VALUE > 0);
CREATE TYPE item AS (count quantity, price numeric);
CREATE TABLE orders (n integer, big bigint, price numeric, note text, extra jsonb, grid integer[], items item[],
                     code varchar(2));
CREATE FUNCTION plain(n integer, price numeric) RETURNS text RETURN concat_ws(' ', n, price);
CREATE FUNCTION optional(n integer = 0, items item[] = NULL) RETURNS text RETURN concat_ws(' ', n, items);
CREATE PROCEDURE place(INOUT n integer) LANGUAGE sql AS 'SELECT n';
CREATE FUNCTION insert(request jsonb) RETURNS text
RETURN jsonb_strip_nulls((idem_insert(gen_random_uuid()::text, 'orders', request)).response);
CREATE FUNCTION call(handler text, request jsonb) RETURNS text
RETURN (idem_call(gen_random_uuid()::text, handler, request)).response;

-- 3.0 is 3 for an integer, and stays as it is for any other type.
SELECT insert('{"n": 3.0, "big": 9007199254740993.00, "price": 10.00, "note": 1.0, "extra": {"n": 1.0}}');
SELECT insert('[{"n": -0.0}, {"grid": [[1.0], [2e0]], "items": [{"count": 2.0, "price": 5.0}, null]}]');
SELECT call('plain', '{"n": 3.0, "price": 10.00}'), call('place', '{"n": 3.0}'),
       call('optional', '{"items": [{"count": 2.0, "price": 5.0}]}');

-- An error keeps its SQLSTATE, and names the member and the row.
SELECT failure(format('SELECT insert(%L)', request)) FROM unnest(ARRAY[
    '{"n": 3.5}', '{"n": 3.0, "price": "n/a"}', '{"n": 3000000000.0}', '{"code": "abc"}', '{"grid": 1}',
    '[{"n": 1}, {"n": 2.0}, {"note": "", "big": "n/a"}]', '[{"items": [{"count": 0}]}]']) AS request;
SELECT failure(format('SELECT call(%L, %L)', handler, request)) FROM (VALUES
    ('plain', '{"n": 3.5, "price": 1}'), ('plain', '{"n": 3.0, "price": "n/a"}'), ('place', '{"n": "n/a"}'),
    ('optional', '{"items": [{"count": 0}]}')) AS calls (handler, request);
SELECT count(*) FROM orders;

-- An error of the work itself is left as it is.
CREATE FUNCTION parse(digits text) RETURNS integer RETURN digits::integer;
SELECT failure($$ SELECT call('parse', '{"digits": "n/a"}') $$);

-- A view over a foreign table is refused as the table is.
CREATE FOREIGN DATA WRAPPER members_nowhere;
CREATE SERVER members_nowhere FOREIGN DATA WRAPPER members_nowhere;
CREATE TABLE parted (n integer) PARTITION BY LIST (n);
CREATE FOREIGN TABLE far PARTITION OF parted DEFAULT SERVER members_nowhere;
CREATE VIEW over_far AS TABLE far;
CREATE VIEW over_view AS TABLE over_far;
CREATE VIEW over_parted AS TABLE parted;
CREATE VIEW near AS SELECT n FROM orders;
CREATE VIEW ruled AS SELECT n FROM orders;
CREATE RULE elsewhere AS ON INSERT TO ruled DO INSTEAD INSERT INTO far VALUES (NEW.n);
SELECT failure(format($$ SELECT idem_insert('view', %L, '{"n": 1}') $$, target))
FROM unnest('{over_far, over_view, over_parted, ruled, near}'::text[]) AS target;
SET client_min_messages = warning;
DROP FOREIGN DATA WRAPPER members_nowhere CASCADE;

-- The handler is part of the request, however its name is spelt.
CREATE FUNCTION hold(n integer) RETURNS text RETURN 'held';
CREATE FUNCTION release_hold(n integer) RETURNS text RETURN 'released';
CREATE FUNCTION pg_temp.hold(n integer) RETURNS text RETURN 'elsewhere';
SELECT outcome, response FROM unnest(ARRAY['hold', 'fixture.hold', ' Fixture . "hold"']) AS handler,
                              idem_call('order-7', handler, '{"n": 7}');
SELECT failure(format($$ SELECT idem_call('order-7', %L, '{"n": 7}') $$, handler))
FROM unnest('{release_hold, pg_temp.hold}'::text[]) AS handler;
DROP FUNCTION hold;
CREATE FUNCTION hold(n bigint, note text = '') RETURNS text RETURN 'held anew';
SELECT outcome, response FROM idem_call('order-7', 'hold', '{"n": 7}');

-- These bytes are a stored format.
SELECT FROM idem_call('temporary', 'pg_temp.hold', '{"n": 7}');
SELECT key, fingerprint FROM idempotency.key_store WHERE key IN ('order-7', 'temporary') ORDER BY key;

-- A key without a handler, as an earlier release stored it, goes by the request alone. So does a call without one.
SELECT (idem_begin('earlier', '{"n": 7}')).outcome, (idem_finish('earlier', '"held before"')).outcome;
SELECT outcome, response FROM idem_call('earlier', 'hold', '{"n": 7}');
SELECT outcome, response FROM idem_begin('order-7', '{"n": 7}');
SELECT failure($$ SELECT idem_call('earlier', 'hold', '{"n": 8}') $$), failure($$ SELECT idem_begin('order-7', '{"n": 8}') $$);

\i sql/lib/teardown.sql
