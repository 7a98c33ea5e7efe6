-- Locks and memory stay flat, however many keys a transaction takes.
\i sql/lib/setup.sql

CREATE FUNCTION locks() RETURNS bigint LANGUAGE sql
RETURN (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid());
CREATE FUNCTION memory() RETURNS numeric LANGUAGE sql
RETURN (SELECT sum(total_bytes) FROM pg_backend_memory_contexts);

-- Measures inside one statement, after a tenth of the keys and after all. A leak of 8 bytes a key shows.
CREATE FUNCTION growth(call text, keys integer, OUT calls bigint, OUT more_locks bigint,
                       OUT flat_memory boolean) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM locks(), memory(); -- they take locks of their own
    EXECUTE format($query$
        SELECT count(*) FILTER (WHERE %s),
               max(locks()) FILTER (WHERE n = $1) - max(locks()) FILTER (WHERE n = $1 / 10),
               max(memory()) FILTER (WHERE n = $1) - max(memory()) FILTER (WHERE n = $1 / 10) < 7 * $1
        FROM (SELECT generate_series(1, $1)) AS numbers (n) $query$, call)
    INTO calls, more_locks, flat_memory USING keys;
END $$;
SET jit = off;

SELECT * FROM growth($$ (pay('pay' || n)).outcome = 'new' $$, 50000);
SELECT * FROM growth($$ (pay('pay' || n)).outcome = 'replay' $$, 50000);
SELECT * FROM growth($$ (idem_begin('lease' || n, lease => '1h')).outcome = 'new' $$, 50000);
SELECT * FROM growth($$ idem_once('once' || n, to_jsonb(n)) $$, 1000000);
SELECT count(*) FROM payments;

\i sql/lib/teardown.sql
