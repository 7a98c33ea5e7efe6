\echo Use "ALTER EXTENSION idempotency UPDATE TO '0.3.0'" to load this file. \quit
