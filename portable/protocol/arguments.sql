-- Checking and converting the arguments, with the C edition's messages and in its order.

CREATE OR REPLACE FUNCTION idempotency.refuse_argument(name text, fault text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'argument "%" %', name, fault USING ERRCODE = 'invalid_parameter_value';
END $$;

CREATE OR REPLACE FUNCTION idempotency.check_text(value text, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        PERFORM idempotency.refuse_argument(name, 'must not be null');
    ELSIF octet_length(value) > 1024 THEN
        RAISE 'argument "%" is % bytes long, and the limit is 1024 bytes', name, octet_length(value)
            USING ERRCODE = 'program_limit_exceeded';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.is_blank(key text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN ltrim(key, E' \t\n\x0b\f\r') = '';

CREATE OR REPLACE FUNCTION idempotency.check_key(key text, scope text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency.check_text(key, 'key');
    IF idempotency.is_blank(key) THEN
        PERFORM idempotency.refuse_argument('key', 'must not be blank');
    END IF;
    PERFORM idempotency.check_text(scope, 'scope');
END $$;

CREATE OR REPLACE FUNCTION idempotency.check_writable(function text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE 'cannot execute %() in a read-only transaction', function
            USING ERRCODE = 'read_only_sql_transaction';
    END IF;
END $$;

-- What every entry point checks first. writer names the function, or is NULL if it only reads.
CREATE OR REPLACE FUNCTION idempotency.check_call(writer text, caller name, key text, scope text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency.check_rights(caller);
    IF writer IS NOT NULL THEN PERFORM idempotency.check_writable(writer); END IF;
    PERFORM idempotency.check_key(key, scope);
END $$;

-- False for most calls that check_call would pass, at a fraction of its cost.
CREATE OR REPLACE FUNCTION idempotency.needs_check(caller name, key text, scope text)
RETURNS boolean LANGUAGE sql STABLE
RETURN (octet_length(key) <= 1024 AND octet_length(scope) <= 1024 AND NOT idempotency.is_blank(key)
        AND current_setting('transaction_read_only') = 'off'
        AND idempotency.is_plainly_allowed(caller)) IS NOT TRUE;

-- The argument ttl, lease or wait, in microseconds.
CREATE OR REPLACE FUNCTION idempotency.duration(span interval, name text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF span >= idempotency.last_moment() - clock_timestamp() OR span < '-106751991 days' THEN
        PERFORM idempotency.refuse_argument(name, 'is out of range');
    ELSIF span <= '0' AND name <> 'wait' THEN
        PERFORM idempotency.refuse_argument(name, 'must be positive');
    ELSIF span < '0' THEN
        PERFORM idempotency.refuse_argument(name, 'must not be negative');
    END IF;
    -- An epoch has years of 365.25 days, which is 453600 seconds more than twelve months.
    RETURN (extract(epoch FROM span) - extract(year FROM span) * 453600) * 1000000;
END $$;

CREATE OR REPLACE FUNCTION idempotency.finite(issued_at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF NOT isfinite(issued_at) THEN
        PERFORM idempotency.refuse_argument('issued_at', 'must be finite');
    END IF;
    RETURN issued_at;
END $$;

-- The empty path gives a copy, which is never compressed.
CREATE OR REPLACE FUNCTION idempotency.json_size(value jsonb) RETURNS integer
LANGUAGE sql STABLE RETURN coalesce(pg_column_size(value #> '{}') - 4, 0);

-- True for most values that check_size would pass.
CREATE OR REPLACE FUNCTION idempotency.is_plainly_small(value jsonb, body bytea) RETURNS boolean
LANGUAGE sql STABLE
RETURN idempotency.json_size(value) < 800 AND coalesce(octet_length(body), 0) < 65536
   AND NOT idempotency.is_set('idempotency.max_response_size');

-- At least this many digits are printed for the value's numbers. Bytes 2 and 3 of the wire format are
-- the signed power of 10000 of the first digit, and bytes 6 and 7 the scale.
CREATE OR REPLACE FUNCTION idempotency.printed_digits(value jsonb) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(256 * get_byte(wire, 6) + get_byte(wire, 7)
                       + CASE WHEN get_byte(wire, 2) > 127 THEN 0
                              ELSE 1024 * get_byte(wire, 2) + 4 * get_byte(wire, 3) END)
            FROM jsonb_array_elements(CASE jsonb_typeof($1) WHEN 'number' THEN jsonb_build_array($1)
                                      ELSE jsonb_path_query_array($1, 'strict $.**{last}') END) AS leaf,
                 numeric_send(CASE jsonb_typeof(leaf) WHEN 'number' THEN leaf::numeric END) AS wire);
END $$;

-- 1e100000 is a few bytes until it is printed. A value full of such numbers could be stored, but
-- neither sent to a client nor dumped. A byte of jsonb prints as fewer than 20000 digits.
CREATE OR REPLACE FUNCTION idempotency.check_size(what text, value jsonb, body bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    json_size bigint := idempotency.json_size(value);
    size bigint := json_size + coalesce(octet_length(body), 0);
    size_limit bigint := CASE WHEN NOT idempotency.is_set('idempotency.max_response_size') THEN 16777216
        ELSE idempotency.read_setting('idempotency.max_response_size',
                                      '{"": 1, "B": 1, "kB": 1024, "MB": 1048576, "GB": 1073741824}', 0, 268435456) END;
BEGIN
    IF size <= size_limit THEN
        IF json_size * 20000 <= size_limit THEN RETURN; END IF;
        what := what || ', with its numbers written out,';
        size := idempotency.printed_digits(value);
    END IF;

    IF size > size_limit THEN
        RAISE '% takes % bytes, and the limit is % bytes', what, size, size_limit
            USING ERRCODE = 'program_limit_exceeded',
                  HINT = 'Store a reference to the data instead, or raise idempotency.max_response_size.';
    END IF;
END $$;
