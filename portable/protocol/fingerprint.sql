-- The digest that stands in the table for a request. The bytes that are hashed are a STORED FORMAT,
-- and the same as the C edition's. docs/architecture.md specifies them.

-- The encoding SQL_ASCII asks for the bytes as they are.
CREATE OR REPLACE FUNCTION idempotency.encode_string(value text) RETURNS bytea
LANGUAGE sql STABLE
RETURN 's'::bytea || int4send(octet_length(value)) || convert_to(value, 'SQL_ASCII');

-- The wire format without its scale.
CREATE OR REPLACE FUNCTION idempotency.encode_number(value numeric) RETURNS bytea
LANGUAGE sql IMMUTABLE RETURN 'd'::bytea || overlay(numeric_send(value) PLACING ''::bytea FROM 7 FOR 2);

-- A token of JSON that is no string.
CREATE OR REPLACE FUNCTION idempotency.encode_word(word text) RETURNS bytea
LANGUAGE sql STABLE
RETURN CASE word WHEN '[' THEN 'a' WHEN '{' THEN 'o' WHEN 'null' THEN 'n' WHEN 'true' THEN 't'
                 WHEN 'false' THEN 'f' ELSE idempotency.encode_number(word::numeric) END;

CREATE OR REPLACE FUNCTION idempotency.is_legacy_encoding() RETURNS boolean
LANGUAGE sql STABLE RETURN getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII', 'MULE_INTERNAL');

-- Puts an object's members in the order that a UTF-8 database gives them. There the last of two
-- names that have become equal wins. An encoded name starts with its length, so it sorts rightly.
CREATE OR REPLACE FUNCTION idempotency.reorder_members(parts bytea[], name_positions integer[])
RETURNS bytea LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT 'o'::bytea || int4send(count(*)::integer) || string_agg(member, '' ORDER BY name)
        FROM (SELECT DISTINCT ON (name) name, member
              FROM (SELECT number, (array_agg(part ORDER BY n))[1] AS name,
                           string_agg(part, '' ORDER BY n) AS member
                    FROM unnest(parts) WITH ORDINALITY AS listed (part, n),
                         width_bucket(n::integer, name_positions) AS number
                    GROUP BY number) AS members
              ORDER BY name, number DESC) AS distinct_members);
END $$;

-- Encodes a value from its text, in one pass at any depth, and converts a legacy encoding.
CREATE OR REPLACE FUNCTION idempotency.encode_by_tokens(value jsonb) RETURNS bytea
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    converts boolean := idempotency.is_legacy_encoding();
    token text;
    string bytea;
    parts bytea[] := '{}';
    last_part integer := 0;
    -- For each open container: the position of its head in parts, and the values that it has so far.
    depth integer := 1;
    heads integer[] := '{0}';
    counts integer[] := '{0}';
    -- The positions of the open objects' names, and which of the objects have one outside ASCII.
    names integer[] := '{}';
    last_name integer := 0;
    may_reorder boolean[] := '{false}';
    own_parts bytea[];
    own_names integer[];
BEGIN
    -- 1e100000 is a few bytes until it is printed.
    IF idempotency.printed_digits(value) > 100::bigint * idempotency.json_size(value) + 150000 THEN
        RAISE 'request has numbers that are too long to write out'
            USING ERRCODE = 'program_limit_exceeded',
                  DETAIL = 'In a deeply nested request, or in a legacy encoding, the limit is 150000 '
                           'digits and 100 more for each byte of the value.';
    ELSIF octet_length(value::text) >= 268435455 THEN -- the most that a regular expression can read
        RAISE 'request is deeply nested or in a legacy encoding, and its text takes 256 MB or more'
            USING ERRCODE = 'program_limit_exceeded';
    END IF;

    FOR token IN
        SELECT (regexp_matches(value::text COLLATE "C",
                               E'"(?:[^"\\\\]|\\\\.)*":?|[][{}]|[^][{}, "]+(?:, [^][{}, "]+)*', 'g'))[1]
    LOOP
        IF token IN (']', '}') THEN
            parts[heads[depth]] := parts[heads[depth]] || int4send(counts[depth]);
            IF token = '}' THEN
                last_name := last_name - counts[depth];
                IF may_reorder[depth] THEN
                    -- A slice would copy the whole array first.
                    own_parts := '{}';
                    own_names := '{}';
                    FOR i IN 1 .. last_part - heads[depth] LOOP
                        own_parts[i] := parts[heads[depth] + i];
                    END LOOP;
                    FOR i IN 1 .. counts[depth] LOOP
                        own_names[i] := names[last_name + i] - heads[depth];
                    END LOOP;
                    parts[heads[depth]] := idempotency.reorder_members(own_parts, own_names);
                    last_part := heads[depth];
                END IF;
            END IF;
            depth := depth - 1;
            CONTINUE;
        END IF;

        last_part := last_part + 1;
        IF starts_with(token, '"') THEN
            string := convert_to(rtrim(token, ':')::jsonb #>> '{}',
                                 CASE WHEN converts THEN 'UTF8' ELSE 'SQL_ASCII' END);
            parts[last_part] := 's'::bytea || int4send(length(string)) || string;
            IF right(token, 1) = ':' THEN
                last_name := last_name + 1;
                names[last_name] := last_part;
                may_reorder[depth] := may_reorder[depth] OR converts AND token !~ '^[ -~]*$';
                CONTINUE;
            END IF;
        ELSIF strpos(token, ',') = 0 THEN
            parts[last_part] := idempotency.encode_word(token);
        ELSE
            parts[last_part] := (SELECT string_agg(idempotency.encode_word(word), '')
                                 FROM string_to_table(token, ', ') AS word);
            counts[depth] := counts[depth] + length(token) - length(replace(token, ',', ''));
        END IF;

        counts[depth] := counts[depth] + 1;
        IF token IN ('[', '{') THEN
            depth := depth + 1;
            heads[depth] := last_part;
            counts[depth] := 0;
            may_reorder[depth] := false;
        END IF;
    END LOOP;
    RETURN (SELECT string_agg(part, '') FROM unnest(parts[1 : last_part]) AS part);
END $$;

-- NULL for an array or an object.
CREATE OR REPLACE FUNCTION idempotency.encode_scalar(value jsonb) RETURNS bytea
LANGUAGE sql STABLE
RETURN CASE jsonb_typeof(value)
           WHEN 'string' THEN idempotency.encode_string(value ->> 0)
           WHEN 'number' THEN idempotency.encode_number(value::numeric)
           WHEN 'boolean' THEN CASE WHEN value::boolean THEN 't'::bytea ELSE 'f' END
           WHEN 'null' THEN 'n' END;

-- Encodes a value level by level, which is faster than by its tokens. But each level copies all that
-- lies below it, so a request that is deep, or has a large part far down, goes to encode_by_tokens.
CREATE OR REPLACE FUNCTION idempotency.encode_value(item jsonb, depth integer) RETURNS bytea
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    by_tokens boolean;
    encoded bytea;
BEGIN
    IF depth = 1 AND (idempotency.is_legacy_encoding() OR jsonb_path_exists(item, 'strict $.**{3}')) THEN
        by_tokens := idempotency.is_legacy_encoding() OR jsonb_path_exists(item, 'strict $.**{17}');
        IF NOT by_tokens AND idempotency.json_size(item) > 500000 THEN
            by_tokens := EXISTS (SELECT FROM jsonb_array_elements(jsonb_path_query_array(item, 'strict $.**{2}')) AS part
                                 WHERE pg_column_size(part) > 500000 AND jsonb_typeof(part) <> 'string');
        END IF;
    END IF;

    IF by_tokens THEN
        encoded := idempotency.encode_by_tokens(item);
    ELSIF jsonb_typeof(item) = 'object' THEN
        SELECT 'o'::bytea || int4send(count(*)::integer) || coalesce(string_agg(
                   idempotency.encode_string(key)
                   || coalesce(idempotency.encode_scalar(value), idempotency.encode_value(value, depth + 1)),
                   ''), '')
        INTO encoded FROM jsonb_each(item);
    ELSIF jsonb_typeof(item) = 'array' THEN
        SELECT 'a'::bytea || int4send(count(*)::integer) || coalesce(string_agg(
                   coalesce(idempotency.encode_scalar(value), idempotency.encode_value(value, depth + 1)),
                   ''), '')
        INTO encoded FROM jsonb_array_elements(item);
    ELSE
        encoded := idempotency.encode_scalar(item);
    END IF;
    RETURN encoded;
END $$;

-- For idem_call, the second half of the digest is a HANDLER MARK: eight fixed bytes, and a digest of the
-- routine's name. The mark travels in place of the request's body.
CREATE OR REPLACE FUNCTION idempotency.mark_handler(routine oid) RETURNS bytea
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[] := (pg_identify_object_as_address('pg_proc'::regclass, routine, 0)).object_names;
    nul CONSTANT bytea := decode('00', 'hex');
BEGIN
    RETURN E'\\377handler'::bytea
           || substr(sha256(convert_to(names[1], 'UTF8') || nul || convert_to(names[2], 'UTF8') || nul), 1, 8);
END $$;

CREATE OR REPLACE FUNCTION idempotency.is_handler_mark(bytes bytea) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN length(bytes) = 16 AND substr(bytes, 1, 8) = E'\\377handler'::bytea;

-- Handlers count only if both have one. Keys of idem_begin and of earlier releases have none.
CREATE OR REPLACE FUNCTION idempotency.fingerprints_match(a bytea, b bytea) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN a = b OR substr(a, 1, 16) = substr(b, 1, 16)
                AND idempotency.is_handler_mark(substr(a, 17)) <> idempotency.is_handler_mark(substr(b, 17));

CREATE OR REPLACE FUNCTION idempotency.hash_with_body(encoded bytea, body bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF idempotency.is_handler_mark(body) THEN RETURN substr(sha256(encoded || '-'), 1, 16) || body; END IF;
    RETURN sha256(encoded || 'b'::bytea || int4send(length(body)) || body);
END $$;

CREATE OR REPLACE FUNCTION idempotency.hash_request(request jsonb, body bytea) RETURNS bytea
LANGUAGE sql STABLE
RETURN CASE WHEN body IS NULL THEN sha256(coalesce(idempotency.encode_value(request, 1), '-') || '-')
            ELSE idempotency.hash_with_body(coalesce(idempotency.encode_value(request, 1), '-'), body) END;

-- citus/message.sql replaces this.
CREATE OR REPLACE FUNCTION idempotency.fingerprint(request jsonb, body bytea) RETURNS bytea
LANGUAGE sql STABLE RETURN idempotency.hash_request(request, body);
