-- Run on the proxy, with the psql variables shard_0 and shard_1 set to connection strings.
-- The proxy stores nothing, and needs no idempotency extension.
CREATE EXTENSION plproxy;

-- Without the timeout, a shard that hangs would hold its callers for ever.
CREATE SERVER shards FOREIGN DATA WRAPPER plproxy
    OPTIONS (p0 :'shard_0', p1 :'shard_1', query_timeout '60');
CREATE USER MAPPING FOR CURRENT_USER SERVER shards;

-- A retry must reach the shard of its first attempt, whichever proxy it comes through. Unlike
-- hashtext(), this is the same on every CPU and in every version and encoding.
CREATE FUNCTION shard_of(account text) RETURNS integer LANGUAGE sql STABLE STRICT
RETURN get_byte(sha256(convert_to(account, 'UTF8')), 0) % 2;

-- Calls the function of the same name on the account's shard.
CREATE FUNCTION create_payment(account text, key text, request jsonb,
                               OUT outcome text, OUT response jsonb)
LANGUAGE plproxy AS $$
    CLUSTER 'shards';
    RUN ON shard_of(account);
$$;
