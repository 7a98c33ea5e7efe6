-- Two requests are the same exactly when jsonb's = and their bodies say so.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

-- STORED FORMAT. Each digest is fixed here, and is the SHA-256 of the bytes that
-- docs/architecture.md specifies. Never accept a change to this output.
CREATE TABLE pinned (key serial, request jsonb, body bytea, encoding text);
INSERT INTO pinned (request, body, encoding) VALUES
    (NULL, NULL, '2d 2d'),
    (NULL, '', '2d 62 00000000'),
    ('null', '\x00ff', '6e 62 00000002 00ff'),
    ('true', NULL, '74 2d'),
    ('false', NULL, '66 2d'),
    ('"é키"', NULL, '73 00000005 c3a9ed82a4 2d'),
    ('-0.00', NULL, '64 0000 0000 0000 2d'),
    ('1.0', NULL, '64 0001 0000 0000 0001 2d'),
    ('-12345.678', NULL, '64 0003 0001 4000 0001 0929 1a7c 2d'),
    ('1e100000', NULL, '64 0001 61a8 0000 0001 2d'),
    ('1e-5', NULL, '64 0001 fffe 0000 03e8 2d'),
    ('[true]', NULL, '61 00000001 74 2d'),
    ('{"aa": [], "b": {}}', NULL, '6f 00000002 73 00000001 62 6f 00000000 73 00000002 6161 61 00000000 2d');
SELECT count(idem_begin(key::text, request, request_body => body, lease => '1h')) FROM pinned;
SELECT pinned.key, fingerprint, fingerprint = sha256(decode(encoding, 'hex'))
FROM pinned JOIN idempotency.key_store ON key_store.key = pinned.key::text ORDER BY 1;

SELECT token FROM idem_begin('token', lease => '1h') \gset
SELECT token_hash = sha256(uuid_send(:'token')) FROM idempotency.key_store WHERE key = 'token';

-- Values that fill the hasher's buffer to every length around its end, and a body of several rounds.
SELECT count(idem_begin(n::text, to_jsonb(noise(n)), scope => 'long', request_body => 'b', lease => '1h'))
FROM generate_series(1000, 1030) AS n;
SELECT bool_and(fingerprint = sha256('s' || int4send(key::int) || noise(key::int)::bytea || 'b' || int4send(1) || 'b'))
FROM idempotency.key_store WHERE scope = 'long';
SELECT outcome FROM idem_begin('body', request_body => noise(2500000)::bytea, lease => '1h');
SELECT fingerprint = sha256('-b' || int4send(2500000) || noise(2500000)::bytea)
FROM idempotency.key_store WHERE key = 'body';

-- Random JSON text from few parts in many spellings, so that equal and nearly equal values abound.
CREATE FUNCTION pick(VARIADIC choices text[]) RETURNS text LANGUAGE sql
RETURN choices[1 + floor(random() * cardinality(choices))];

CREATE FUNCTION random_json(depth integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    kind text := CASE depth WHEN 0 THEN 'scalar' ELSE pick('scalar', 'array', 'object') END;
    members text[] := '{}';
BEGIN
    IF kind = 'scalar' THEN
        RETURN pick('null', 'true', 'false', '0', '-0.0', '0e9', '1', '1.0', '10e-1', '-1', '10000',
                    '1e4', '0.0001', '9223372036854775808', '9223372036854775809',
                    '9.223372036854775808e18', '""', '"1"', '"a"', '"\u0061"', '"A"', '"é"',
                    '"\u00e9"', '"e\u0301"', '"😀"', '"\ud83d\ude00"', '"null"', '"/"', '"\/"');
    END IF;
    FOR i IN 1 .. floor(random() * 3) LOOP
        members := members || (CASE kind WHEN 'array' THEN ''
                               ELSE pick('"a"', '"\u0061"', '"b"', '"ab"', '""') || ':' END
                               || random_json(depth - 1));
    END LOOP;
    RETURN format(CASE kind WHEN 'array' THEN '[%s]' ELSE '{%s}' END,
                  array_to_string(members, pick(',', E' ,\n\t')));
END $$;

SELECT setseed(0.42);
CREATE TABLE requests AS
SELECT 'r' || n AS key, spelling, spelling::jsonb AS request
FROM (SELECT n, random_json(n % 4) AS spelling FROM generate_series(1, 20000) AS n) AS spelt;
SELECT count(*) FILTER (WHERE idem_once(key, request)) FROM requests;

-- Grouping by jsonb, by fingerprint and by both gives the same groups: that settles every pair.
SELECT count(DISTINCT request) = count(DISTINCT fingerprint),
       count(DISTINCT request) = count(DISTINCT (request, fingerprint)),
       count(DISTINCT request) > 3000 AS many_values,
       count(DISTINCT spelling) - count(DISTINCT request) > 1000 AS many_spellings
FROM requests JOIN idempotency.key_store USING (key);

-- As a caller sees it: every spelling replays under the key of the first, and the next value does not.
SELECT count(*) FILTER (WHERE idem_once(first_key, request)) AS ran_again
FROM (SELECT request, min(key) OVER (PARTITION BY request) AS first_key FROM requests) AS grouped;
SELECT DISTINCT failure(format('SELECT idem_once(%L, %L)', key, neighbour))
FROM (SELECT key, request, lead(request) OVER (ORDER BY request) AS neighbour FROM requests) AS pairs
WHERE request <> neighbour;

-- NULL equals only NULL, and a request does not run into its body.
CREATE TABLE distinct_requests (request jsonb, body bytea);
INSERT INTO distinct_requests VALUES (NULL, NULL), (NULL, ''), (NULL, '-'), ('null', NULL), ('null', ''),
    ('""', NULL), ('"ab"', ''), ('"a"', 'b'), ('""', 'ab'), (NULL, 'ab'), (NULL, 'ab ');
SELECT count(idem_begin(ctid::text, request, scope => 'distinct', request_body => body, lease => '1h'))
FROM distinct_requests;
SELECT count(DISTINCT fingerprint) FROM idempotency.key_store WHERE scope = 'distinct';

\i sql/lib/teardown.sql
