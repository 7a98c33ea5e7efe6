-- The key table, which is the C edition's. Only a first install runs this.
CREATE TABLE idempotency.key_store (
    created_at       timestamptz NOT NULL,
    expires_at       timestamptz,
    response_status  integer,
    key              text COLLATE "C" NOT NULL,
    scope            text COLLATE "C" NOT NULL,
    fingerprint      bytea NOT NULL,
    response         jsonb,
    response_body    bytea,
    attempt          integer,
    finished_at      timestamptz,
    lease_expires_at timestamptz,
    lease_xid        xid8,
    ttl_microseconds bigint,
    keep_until       timestamptz,
    token_hash       bytea,
    checkpoint       jsonb,
    CONSTRAINT key_store_pkey PRIMARY KEY (key, scope)
) WITH (
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 1000,
    toast.autovacuum_vacuum_scale_factor = 0.02,
    toast.autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false,
    toast.vacuum_truncate = false
);

ALTER TABLE idempotency.key_store
    ALTER key SET STORAGE MAIN,
    ALTER scope SET STORAGE MAIN,
    ALTER fingerprint SET STORAGE MAIN,
    ALTER token_hash SET STORAGE MAIN;

CREATE INDEX key_store_expiry ON idempotency.key_store (expires_at);

COMMENT ON TABLE idempotency.key_store IS 'private storage; use the view idempotency.keys';
