-- How a script, and a user, tell which version is installed.
CREATE OR REPLACE FUNCTION idempotency.portable_version() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp RETURN '@version@';
