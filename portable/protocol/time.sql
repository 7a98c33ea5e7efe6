-- Arithmetic on time, with days of 24 hours and months of 30 days in every time zone.
--
-- Here and in the other files, the planner inlines a function in LANGUAGE sql, so it costs no call.

CREATE OR REPLACE FUNCTION idempotency.last_moment() RETURNS timestamptz
LANGUAGE sql IMMUTABLE RETURN timestamptz '294276-12-31 23:59:59.999999+00';

-- The sum, held to the last time that can be stored.
CREATE OR REPLACE FUNCTION idempotency.time_after(start timestamptz, microseconds bigint)
RETURNS timestamptz LANGUAGE sql STABLE
RETURN CASE WHEN start > idempotency.last_moment() - microseconds * interval '1 microsecond'
            THEN idempotency.last_moment()
            ELSE start + microseconds * interval '1 microsecond' END;
