\echo Use "ALTER EXTENSION idempotency UPDATE TO '0.4.0'" to load this file. \quit

-- This runs as a superuser for whoever owns the extension, under the rules of the install script.
SET LOCAL search_path = pg_catalog, pg_temp;
