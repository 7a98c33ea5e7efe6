-- idem_insert: one statement that guards an INSERT.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

-- A caller's type must not stand in for one of PostgreSQL's.
CREATE TEMP TABLE record ();

-- The outcome and the response, or the error.
CREATE FUNCTION try(key text, target regclass, request jsonb, columns text[] = NULL) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT outcome || ' ' || coalesce(response::text, 'NULL')
            FROM public.idem_insert(key, target, request, response_columns => columns));
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END $$;

SELECT outcome, response, is_ahead(expires_at, '1h')
FROM idem_insert('k', 'payments', '{"amount": 100}', 'shop', '1h', '1s', now());
SELECT outcome, response FROM idem_insert('k', 'fixture.payments', '{"amount": 100.0}', scope => 'shop');
SELECT outcome FROM idem_begin('k', '{"amount": 100}', 'shop', request_body => 'fixture.payments');
CREATE TABLE refunds (LIKE payments);
SELECT failure($$ SELECT idem_insert('k', 'refunds', '{"amount": 100}', 'shop') $$);
SELECT failure($$ SELECT idem_insert('k', 'payments', '{"amount": 101}', 'shop') $$);
SELECT failure($$ SELECT idem_insert('old', 'payments', '{}', issued_at => '2000-01-01') $$);
SELECT (idem_begin('leased', '{}', request_body => 'fixture.payments', lease => '1h')).outcome;
SELECT try('leased', 'payments', '{}'), count(*) FROM payments;

-- Bad arguments
SELECT try('bad', 'payments', request) FROM unnest('{NULL, "null", 1, "[1]", "[{}, []]", "[null]"}'::jsonb[]) AS request;
SELECT try('bad', NULL, '{}'), try('bad', 'payments', '{}', '{id, NULL}'), try(' ', NULL, '{}');
CREATE MATERIALIZED VIEW frozen AS TABLE payments;
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
CREATE TABLE spread (n integer) PARTITION BY LIST (n);
CREATE FOREIGN TABLE remote PARTITION OF spread DEFAULT SERVER nowhere;
SELECT try('bad', target, '{}') FROM unnest('{remote, spread, frozen, payments_id_seq, 1}'::regclass[]) AS target;

-- Defaults apply in each row, and null is not a missing member.
CREATE DOMAIN currency AS text NOT NULL DEFAULT 'EUR' CHECK (length(VALUE) = 3);
CREATE TYPE place AS (city text, zip integer);
CREATE TABLE orders (id integer GENERATED ALWAYS AS IDENTITY, gone integer, n integer DEFAULT 1,
                     twice integer GENERATED ALWAYS AS (2 * n) STORED, currency currency,
                     code varchar(2), tags text[], place place, extra jsonb);
ALTER TABLE orders DROP gone;
SELECT try('types', 'orders', '{"n": "7", "tags": ["a", null], "place": {"zip": 1}, "extra": {"a": [1]}}');
SELECT try('rows', 'orders', '[{"n": 5}, {"n": null}, {}, {}, {"currency": "USD"}, {"n": 6}]', '{id, n, currency}');
SELECT try('none', 'orders', '[]'), try('silent', 'orders', '[{}]', '{}'), try('silent 2', 'orders', '{}', '{}');

-- An error leaves neither a key nor the earlier rows.
SELECT try('bad', 'orders', jsonb_build_array('{}'::jsonb, bad))
FROM unnest(ARRAY['{"currency": "euro"}', '{"currency": null}', '{"code": "abc"}', '{"n": 1.5}', '{"gone": 1}',
                  '{"N": 1}', '{"": 1}', '{"ctid": 1}', '{"n) SELECT 1 --": 1}']::jsonb[]) AS bad;
SELECT left(try('bad', 'orders', '{"twice": 1}'), 5), left(try('bad', 'orders', '{"id": 1}'), 5);
SELECT try('bad', 'orders', '{}', '{to_jsonb}'), try('bad', 'orders', '[]', '{missing}');
SELECT outcome, (SELECT count(*) FROM orders) FROM idem_lookup('bad');

-- Odd names. One that is too long is not cut to fit.
SELECT repeat('x', 63) AS long \gset
CREATE TABLE "Odd.""%s $1" (t integer, r integer, "select" text, "a ""b"" %I" text, :long integer);
SELECT try('odd', '"Odd.""%s $1"', '{"t": 1, "r": 2, "select": "''); --", "a \"b\" %I": "é"}');
SELECT try('odd 2', '"Odd.""%s $1"', '[{"t": 1, "r": 2}]', '{r, t, r, select}');
SELECT try('bad', '"Odd.""%s $1"', jsonb_build_object(:'long' || 'x', 1));
CREATE TEMP TABLE scratch (n integer);
SELECT try('temporary', 'scratch', '{"n": 1}');

-- Partitions keep the request's order. Views, rules and triggers work as for any INSERT.
CREATE TABLE events (n integer) PARTITION BY HASH (n);
CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
SELECT try('partitions', 'events', '[{"n": 3}, {"n": 1}, {"n": 4}, {"n": 2}]');
CREATE VIEW small AS SELECT id, amount AS cents FROM payments WHERE amount < 10 WITH CHECK OPTION;
SELECT try('view', 'small', '{"cents": 1}'), try('bad', 'small', '{"cents": 10}');
CREATE RULE copy AS ON INSERT TO refunds DO ALSO INSERT INTO events VALUES (NEW.id);
SELECT try('rule', 'refunds', '[{"id": 9}]');
SELECT count(*) FROM events WHERE n = 9;

CREATE FUNCTION skip_zero() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.amount = 0 THEN RETURN NULL; END IF;
    PERFORM idem_insert('event ' || NEW.amount, 'events', jsonb_build_object('n', NEW.amount));
    RETURN NEW;
END $$;
CREATE TRIGGER skip_zero BEFORE INSERT ON payments FOR EACH ROW EXECUTE FUNCTION skip_zero();
SELECT try('skipped', 'payments', '{"amount": 0}'), try('partly', 'payments', '[{"amount": 0}, {"amount": 77}]', '{amount}');
SELECT response FROM idem_lookup('event 77');
DROP TRIGGER skip_zero ON payments;

-- A table that changes between two calls. A retry still replays.
CREATE TABLE moving (a integer, b integer);
SELECT count(try('warm ' || n, 'moving', '{"a": 1}')) FROM generate_series(1, 10) AS n;
ALTER TABLE moving ALTER a TYPE text, DROP b, ADD c integer DEFAULT 3;
SELECT try('altered', 'moving', '{"a": 1}');
ALTER TABLE moving RENAME TO moved;
CREATE TABLE moving (z boolean, a numeric(3, 1));
SELECT try('replaced', 'moving', '{"a": 1}'), try('renamed', 'moved', '{"a": 1}');
ALTER TABLE moving DROP a;
SELECT try('replaced', 'moving', '{"a": 1}'), try('dropped', 'moving', '{"a": 1}');

-- Rights are the caller's, and a replay needs them too.
CREATE ROLE regress_idem_clerk;
GRANT USAGE ON SCHEMA idempotency TO regress_idem_clerk;
CREATE TABLE notes (author name DEFAULT current_user, body text, secret text);
SELECT try('note', 'notes', '{"body": "a"}', '{body}'), try('secret', 'notes', '{"secret": "a"}', '{}');
SET ROLE regress_idem_clerk;
SELECT try('note', 'notes', '{"body": "a"}', '{}');
RESET ROLE;
GRANT INSERT (author, body) ON notes TO regress_idem_clerk;
SET ROLE regress_idem_clerk;
SELECT try('blind', 'notes', '{"body": "b"}', '{}');
SELECT try('note', 'notes', '{"body": "a"}', '{body}'), try('secret', 'notes', '{"secret": "a"}', '{}');
RESET ROLE;
GRANT SELECT (author, body) ON notes TO regress_idem_clerk;
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON notes USING (author = current_user);
SET ROLE regress_idem_clerk;
SELECT try('note', 'notes', '{"body": "a"}', columns) FROM (VALUES ('{body}'::text[]), ('{body, secret}'), (NULL)) AS c (columns);
SELECT try('own', 'notes', '{"body": "c"}', '{author}'), try('bad', 'notes', '{"author": "other"}', '{}');
RESET ROLE;

-- What one role was allowed is not kept for the next. A regclass can be made without its schema's rights.
CREATE FUNCTION restricted() RETURNS integer RETURN 7;
REVOKE ALL ON FUNCTION restricted FROM PUBLIC;
CREATE TABLE stamped (n integer DEFAULT restricted());
CREATE SCHEMA closed CREATE TABLE inside (n integer);
GRANT ALL ON stamped, closed.inside TO regress_idem_clerk;
SELECT 'closed.inside'::regclass::oid AS inside \gset
SELECT DISTINCT try('stamped ' || n, 'stamped', '{}') FROM generate_series(1, 10) AS n;
SELECT try('inside', :inside, '{}');
SET ROLE regress_idem_clerk;
SELECT try('bad', 'stamped', '{}'), try('bad', :inside, '{}'), try('inside', :inside, '{}');
RESET ROLE;
DROP TABLE closed.inside;
DROP SCHEMA closed;

-- A response past the limit leaves nothing behind.
TRUNCATE payments;
SET idempotency.max_response_size = '1kB';
SELECT left(try('large', 'payments', (SELECT jsonb_agg('{}'::jsonb) FROM generate_series(1, 100))), 20);
SELECT outcome, (SELECT count(*) FROM payments), key_locks() FROM idem_lookup('large');
RESET idempotency.max_response_size;

-- A timestamptz in a request is written in the session's time zone, unless it is given one.
CREATE TABLE visits (at timestamptz);
PREPARE visit AS
SELECT try('zoned', 'visits', jsonb_build_object('at', moment), '{}'),
       try('utc', 'visits', jsonb_build_object('at', to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')), '{}')
FROM CAST('2026-03-02 09:30:15.5+00' AS timestamptz) AS moment;
SET timezone = 'Asia/Seoul';
EXECUTE visit;
SET timezone = 'UTC';
EXECUTE visit;
SELECT count(*), count(DISTINCT at) FROM visits;

SET client_min_messages = warning;
DROP FOREIGN DATA WRAPPER nowhere CASCADE;
\i sql/lib/teardown.sql
DROP ROLE regress_idem_clerk;
