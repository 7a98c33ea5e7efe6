-- The result type, which is the C edition's.
CREATE TYPE @schema@.idem_result AS (
    outcome          text,
    response         jsonb,
    response_status  integer,
    response_body    bytea,
    expires_at       timestamptz,
    attempt          integer,
    token            uuid,
    lease_expires_at timestamptz,
    checkpoint       jsonb
);

COMMENT ON TYPE @schema@.idem_result IS 'what became of an idempotency key';
