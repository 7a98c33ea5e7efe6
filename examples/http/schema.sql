CREATE EXTENSION idempotency;

CREATE TABLE accounts (
    name text PRIMARY KEY,
    token_hash bytea NOT NULL UNIQUE
);

-- No constraint here keeps a request from paying twice: that is the guard's job.
CREATE TABLE payments (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account text NOT NULL REFERENCES accounts,
    amount bigint NOT NULL CHECK (amount > 0),
    description json NOT NULL,  -- unlike text and jsonb, json holds any string, \u0000 too
    charge text NOT NULL
);

CREATE TABLE receipts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    payment bigint NOT NULL REFERENCES payments,
    content bytea NOT NULL
);

-- The books of src/provider.ts. A real provider keeps them out of your reach.
CREATE TABLE provider_charges (
    idempotency_key text PRIMARY KEY,
    id text NOT NULL DEFAULT 'ch_' || gen_random_uuid(),
    amount bigint NOT NULL
);

CREATE ROLE payments_service LOGIN;
-- A key stays in progress until PostgreSQL notices that its service has died or hung.
ALTER ROLE payments_service SET client_connection_check_interval = '1s';
ALTER ROLE payments_service SET idle_in_transaction_session_timeout = '1min';
GRANT USAGE ON SCHEMA idempotency TO payments_service;
GRANT SELECT, INSERT, UPDATE ON accounts, payments, receipts, provider_charges TO payments_service;
-- For the job that completes abandoned payments.
GRANT SELECT (scope, key, status, created_at, expires_at, lease_expires_at, checkpoint) ON idempotency.keys TO payments_service;

INSERT INTO accounts VALUES ('alice', sha256('alice-token')), ('bob', sha256('bob-token'));
