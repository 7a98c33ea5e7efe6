-- idem_call on a function or procedure that takes the request's members as named arguments.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

-- A caller's type must not stand in for one of PostgreSQL's.
CREATE TEMP TABLE record ();

-- The outcome and the response, or the error.
CREATE FUNCTION try(handler text, request jsonb = NULL, key text = gen_random_uuid()) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    detail text;
BEGIN
    RETURN (SELECT outcome || ' ' || coalesce(response::text, 'NULL') FROM public.idem_call(key, handler, request));
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RETURN SQLSTATE || ' ' || SQLERRM || coalesce(': ' || nullif(detail, ''), '');
END $$;

CREATE FUNCTION bill(amount bigint, tip integer = 0, factor integer = 1) RETURNS payments LANGUAGE sql
AS $$ INSERT INTO payments (amount) VALUES (factor * amount + tip) RETURNING * $$;
SELECT try('bill', '{"amount": 100}', 'k') FROM generate_series(1, 2);
SELECT outcome FROM idem_begin('k', '{"amount": 100}');
SELECT try('Fixture . "bill"', '{"factor": 2, "amount": "5"}'), try('bill', '{"amount": 1, "tip": null}');
SELECT try('bill', request)
FROM unnest(ARRAY[NULL, '{"tip": 1}', '{"Amount": 1}', '{"amount": 1, "": 2}', '[1]', 'null', '{"amount": "x"}']::jsonb[]) AS request;
SELECT count(*) FROM payments;

-- Arguments
CREATE DOMAIN currency AS text NOT NULL CHECK (length(VALUE) = 3);
CREATE TYPE place AS (city text, zip integer);
CREATE FUNCTION typed(c currency = 'EUR', grid integer[] = NULL, places place[] = NULL, j jsonb = NULL,
                      code character = NULL) RETURNS text RETURN concat_ws(' ', c, grid, places, j, code);
CREATE PROCEDURE typed_p(OUT answer text, c currency = 'EUR', grid integer[] = NULL, places place[] = NULL,
                         j jsonb = NULL, code character = NULL)
LANGUAGE sql AS $$ SELECT typed(c, grid, places, j, code) $$;
SELECT try(handler, request) FROM unnest('{typed, typed_p}'::text[]) AS handler,
    LATERAL (SELECT handler, unnest(ARRAY[
        NULL, '{}', '{"grid": [[1], [2]], "places": [{"zip": 1}], "j": "a", "code": "abc"}', '{"c": "USD", "j": null}',
        '{"c": "euro"}', '{"c": null}']::jsonb[])) AS requests (name, request);
CREATE FUNCTION sized(code character, flags bit) RETURNS text RETURN code || ' ' || flags::text;
CREATE FUNCTION plain(c currency, places place[], j jsonb) RETURNS text RETURN concat_ws(' ', c, places, j);
SELECT try('sized', '{"code": "abc", "flags": "101"}'), try('plain', '{"c": "USD", "places": [{}], "j": "a"}');
CREATE FUNCTION "Odd.""%s $1"("select" text, "a ""b"" %I" text, r integer) RETURNS text RETURN $1 || $2 || $3;
SELECT try('"Odd.""%s $1"', '{"select": "''); --", "a \"b\" %I": "é", "r": 1}');
CREATE FUNCTION total(VARIADIC amounts integer[]) RETURNS bigint RETURN (SELECT sum(n) FROM unnest(amounts) AS n);
CREATE FUNCTION unnamed(integer) RETURNS integer RETURN $1;
CREATE FUNCTION anything(value anyelement) RETURNS integer LANGUAGE sql AS 'SELECT 1';
SELECT try('total', '{"amounts": [1, 2]}'), try('unnamed'), try('anything', '{"value": 1}'), try('sum');
CREATE FUNCTION wordy(timestamp with time zone, double precision) RETURNS integer RETURN 1;
SELECT try('wordy', '{"timestamp": "2026-01-01", "double": 1}');

-- Results
CREATE FUNCTION two(n integer, OUT half integer, OUT twice integer) RETURN ROW(n / 2, n * 2);
CREATE FUNCTION many(n integer) RETURNS SETOF integer LANGUAGE sql AS 'SELECT nullif(generate_series(n, 1, -1), 2)';
CREATE FUNCTION listed(n integer) RETURNS TABLE (a integer, b text) LANGUAGE sql AS $$ VALUES (n, 'x'), (0, 'y') $$;
CREATE FUNCTION nothing(n integer) RETURNS void LANGUAGE sql AS 'INSERT INTO payments (amount) VALUES (n)';
CREATE PROCEDURE nothing_p(n integer) LANGUAGE sql AS 'INSERT INTO payments (amount) VALUES (n)';
CREATE PROCEDURE one_p(INOUT n integer) LANGUAGE sql AS 'SELECT nullif(n, 3)';
CREATE PROCEDURE two_p(OUT half integer, INOUT n integer) LANGUAGE sql AS 'SELECT n / 2, n';
SELECT handler, try(handler, '{"n": 3}') FROM unnest('{two, many, listed, nothing, nothing_p, one_p, two_p}'::text[]) AS handler;
SELECT try('many', '{"n": 0}'), try('one_p', '{"n": 4}'), count(*) FROM payments WHERE amount = 3;

CREATE PROCEDURE commits() LANGUAGE plpgsql AS $$ BEGIN PERFORM bill(44); COMMIT; END $$;
SELECT idem_call('commits', 'commits');
SELECT outcome, (SELECT count(*) FROM payments WHERE amount = 44) FROM idem_lookup('commits');

-- Overloads. A function from jsonb to jsonb comes first, and one earlier on the path hides its twin.
CREATE FUNCTION pick(a integer) RETURNS text RETURN 'a';
CREATE FUNCTION pick(b text) RETURNS text RETURN 'b';
CREATE FUNCTION public.pick(a integer) RETURNS text RETURN 'hidden';
SELECT try('pick', '{"a": 1}'), try('pick', '{"b": 1}'), try('public.pick', '{"a": 1}');
DROP FUNCTION public.pick;
CREATE PROCEDURE pick(a text, c integer = 0) LANGUAGE sql AS 'SELECT';
SELECT try('pick', '{"a": 1}');
CREATE FUNCTION pick(request jsonb) RETURNS jsonb RETURN '"whole"'::jsonb;
SELECT try('pick', '{"a": 1}');
CREATE FUNCTION pg_temp.brief(a integer) RETURNS integer RETURN a;
SELECT try('pg_temp.brief', '{"a": 1}'), try('brief', '{"a": 1}');

-- A handler or a type that changes between two calls
CREATE TYPE mood AS ENUM ('calm');
CREATE FUNCTION moving(a mood, b integer = 1) RETURNS text RETURN a::text || b;
SELECT DISTINCT try('moving', '{"a": "calm"}') FROM generate_series(1, 10);
CREATE OR REPLACE FUNCTION moving(a mood, b integer = 2) RETURNS text RETURN b || a::text;
SELECT try('moving', '{"a": "calm"}');
DROP FUNCTION moving;
DROP TYPE mood;
CREATE DOMAIN mood AS text;
CREATE FUNCTION moving(a mood) RETURNS integer RETURN length(a);
SELECT try('moving', '{"a": "calm"}');

-- More handlers than a session keeps plans for, also while one of them runs.
SELECT format('CREATE FUNCTION f%s() RETURNS integer RETURN %1$s', n) AS command FROM generate_series(1, 70) AS n
\set ECHO none
\gexec
\set ECHO all
CREATE FUNCTION all_of_them() RETURNS bigint
RETURN (SELECT sum((idem_call(gen_random_uuid()::text, 'f' || n)).response::integer) FROM generate_series(1, 70) AS n);
SELECT try('all_of_them'), all_of_them(), try('all_of_them');

-- A replay needs EXECUTE too, and a plan that another role left opens nothing.
CREATE FUNCTION restricted() RETURNS integer RETURN 7;
CREATE FUNCTION indirect() RETURNS integer RETURN restricted();
CREATE ROLE regress_idem_clerk;
GRANT USAGE ON SCHEMA idempotency TO regress_idem_clerk;
REVOKE ALL ON ROUTINE bill, nothing_p, restricted FROM PUBLIC;
SELECT try('indirect');
SET ROLE regress_idem_clerk;
SELECT try('indirect');
SELECT try('bill', '{"amount": 100}', 'k'), try('nothing_p', '{"n": 1}');
SELECT try('nothing', '{"n": 1}'), try('two_p', '{"n": 1}'), try('two', '{"n": 1}');
RESET ROLE;

-- The one-statement guards need no right on the functions that they stand for.
REVOKE ALL ON FUNCTION idem_begin, idem_finish FROM PUBLIC;
SET ROLE regress_idem_clerk;
SELECT try('total', '{"amounts": [1]}');
RESET ROLE;

\i sql/lib/teardown.sql
DROP ROLE regress_idem_clerk;
