-- The idempotency.* settings. No library defines them, so they are text that is checked on use.

CREATE OR REPLACE FUNCTION idempotency.is_set(name text) RETURNS boolean
LANGUAGE sql STABLE RETURN coalesce(current_setting(name, true) <> '', false);

CREATE OR REPLACE FUNCTION idempotency.counter(name text) RETURNS integer
LANGUAGE sql STABLE RETURN coalesce(nullif(current_setting(name, true), '')::integer, 0);

-- A number with one of the units, whose factors are given, as PostgreSQL would read it.
CREATE OR REPLACE FUNCTION idempotency.read_setting(name text, units jsonb, low numeric, high numeric)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    setting text := btrim(current_setting(name));
    unit text := ltrim(setting, '0123456789. ');
    digits text := rtrim(left(setting, length(setting) - length(unit)));
    value numeric;
BEGIN
    IF digits ~ '^([0-9]+[.]?|[.][0-9])[0-9]*$' THEN
        value := digits::numeric * (units -> unit)::numeric;
    END IF;
    IF value BETWEEN low AND high THEN RETURN value; END IF;
    RAISE 'invalid value for parameter "%": "%"', name, setting
        USING ERRCODE = 'invalid_parameter_value';
END $$;

CREATE OR REPLACE FUNCTION idempotency.default_ttl() RETURNS bigint
LANGUAGE sql STABLE
RETURN CASE WHEN idempotency.is_set('idempotency.ttl')
            THEN idempotency.read_setting(
                'idempotency.ttl',
                '{"": 1e6, "us": 1, "ms": 1e3, "s": 1e6, "min": 6e7, "h": 36e8, "d": 864e8}',
                1e3, 365250 * 864e8)
            ELSE 86400000000 END;

-- These are read during a commit too, which a misspelt value must not fail.
CREATE OR REPLACE FUNCTION idempotency.is_off(name text) RETURNS boolean
LANGUAGE sql STABLE
RETURN lower(coalesce(current_setting(name, true), '')) IN ('off', 'false', 'no', 'f', 'n', '0');
