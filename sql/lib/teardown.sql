\set ECHO none
SET client_min_messages = warning;
DROP SCHEMA fixture CASCADE;
DROP EXTENSION idempotency;
