-- The tables and functions of a service under test. README.md describes their use.
CREATE TABLE work (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    mark text NOT NULL
);
CREATE INDEX ON work (mark);

CREATE TABLE taken (id integer PRIMARY KEY);
INSERT INTO taken VALUES (1);

CREATE FUNCTION fail(code text) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'failing on request' USING ERRCODE = code;
END $$;

CREATE FUNCTION write_mark(mark text) RETURNS text LANGUAGE sql
    AS $$ INSERT INTO work (mark) VALUES (mark) RETURNING 'written' $$;

-- Stores a key as another service would have, or with no body, as idem_redact leaves it.
CREATE FUNCTION seed(arguments text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    given jsonb := arguments;
BEGIN
    PERFORM idem_begin(given ->> 'key', (given ->> 'request')::jsonb, scope => given ->> 'scope',
                       request_body => decode(given ->> 'request_body', 'base64'));
    PERFORM idem_finish(given ->> 'key', given -> 'response', scope => given ->> 'scope',
                        response_status => 202,
                        response_body => CASE WHEN NOT given ? 'redacted' THEN 'seeded'::bytea END);
    RETURN 1;
END $$;
