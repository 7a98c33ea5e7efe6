-- Refusing idem_once and idem_try where they would take a key and skip its work. This edition sees no
-- plan, so it goes by the call stack and by the text of the statement.

-- At the first COMMIT or ROLLBACK inside a FOR loop, PL/pgSQL runs the rest of the loop's query.
-- In every language, the statement's name is the last Latin word of its line in the stack.
CREATE OR REPLACE FUNCTION idempotency.refuse_if_ending() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    IF stack ~ '(?n)PL/pgSQL.* (COMMIT|ROLLBACK)[^A-Za-z"]*$' THEN
        RAISE 'cannot take idempotency keys in the query of a loop that commits or rolls back'
            USING ERRCODE = 'feature_not_supported',
                  DETAIL = 'The keys would commit or roll back apart from their work.',
                  HINT = 'Take each key inside the loop, as in IF idem_once(...) THEN.';
    END IF;
END $$;

-- Whether a loop whose query has taken a key is still running. Its cursor is one of those noted then.
CREATE OR REPLACE FUNCTION idempotency.is_loop_open() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(nullif(current_setting('idempotency_state.loop_cursors', true), '')::text[]
                    <@ ARRAY(SELECT name FROM pg_cursors), false);
END $$;

-- For a key that was just taken. A query that sorts has taken all of its keys before the first COMMIT,
-- so the key is made to fire the trigger of commit.sql, which looks for the loop. Returns NULL.
CREATE OR REPLACE FUNCTION idempotency.check_loop(key text, scope text) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    IF strpos(stack, 'COMMIT') + strpos(stack, 'ROLLBACK') + strpos(stack, ' FOR') = 0 THEN RETURN NULL; END IF;

    IF pg_trigger_depth() = 0 THEN PERFORM idempotency.refuse_if_ending(); END IF;
    IF stack ~ E'(?n)PL/pgSQL.* FOR\\M' AND NOT idempotency.is_loop_open() THEN
        PERFORM set_config('idempotency_state.loop_cursors', coalesce(array_agg(name)::text, ''), true)
        FROM pg_cursors WHERE name <> '' AND NOT is_holdable;
        UPDATE idempotency.key_store AS s
        SET fingerprint = s.fingerprint, ttl_microseconds = coalesce(s.ttl_microseconds, 0)
        WHERE s.key = key AND s.scope = scope;
    END IF;
    RETURN NULL;
END $$;

-- Whether the text has such a call in an UPDATE, DELETE, MERGE or locking SELECT, outside of its CTEs
-- and its RETURNING clause. The arrays have an element for each open parenthesis.
CREATE OR REPLACE FUNCTION idempotency.has_rechecked_call(statement text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    tokens CONSTANT text := E'(--[^\\n]*|/[*]([^*]|[*]+[^*/])*[*]+/|e''([^''\\\\]|\\\\.)*''|''[^'']*''|"[^"]*"'
                            || E'|[$]\\w*[$]|[();]|\\w+)';
    token text;
    previous text := ';';
    earlier text := ';'; -- the token before that
    dollar_quote text;
    depth integer := 1;
    is_cte boolean[] := '{false}';
    is_returning boolean[] := '{false}';
    rechecks boolean[] := '{false}';
    calls boolean[] := '{false}';
BEGIN
    FOR token IN SELECT (regexp_matches(lower(statement COLLATE "C"), tokens, 'g'))[1] LOOP
        IF dollar_quote IS NOT NULL OR starts_with(token, '$') THEN
            dollar_quote := CASE WHEN dollar_quote IS NULL THEN token ELSE nullif(dollar_quote, token) END;
            CONTINUE;
        END IF;
        CONTINUE WHEN left(token, 1) IN ('-', '/');

        IF token = '(' THEN
            calls[depth] := calls[depth] OR btrim(previous, '"') IN ('idem_once', 'idem_try')
                            AND earlier NOT IN ('from', 'using') AND NOT is_returning[depth];
        ELSIF token = ')' AND depth > 1 THEN
            depth := depth - 1;
            calls[depth] := calls[depth] OR calls[depth + 1] AND NOT is_cte[depth + 1] AND NOT is_returning[depth];
        ELSIF token = 'returning' THEN
            is_returning[depth] := true;
        ELSIF token IN ('update', 'share') AND previous IN ('for', 'key')
              OR token IN ('update', 'delete', 'merge') AND previous IN (';', '(', ')', 'as', 'analyze') THEN
            rechecks[depth] := true;
        END IF;
        IF rechecks[depth] AND calls[depth] THEN RETURN true; END IF;

        IF token IN ('(', ';') THEN
            depth := CASE token WHEN '(' THEN depth + 1 ELSE 1 END;
            is_cte[depth] := previous IN ('as', 'materialized');
            is_returning[depth] := false;
            rechecks[depth] := false;
            calls[depth] := false;
        END IF;
        earlier := previous;
        previous := token;
    END LOOP;
    RETURN false;
END $$;

-- For a key that was taken during this statement, and is now asked for again. That is a batch with one
-- key twice, unless the server is checking a row again after a wait.
CREATE OR REPLACE FUNCTION idempotency.refuse_if_rechecked() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stack text;
    place text;
BEGIN
    -- If this transaction has taken no key, a concurrent duplicate took this one.
    IF NOT idempotency.is_set('idempotency_state.key_locks') THEN RETURN; END IF;

    GET DIAGNOSTICS stack = PG_CONTEXT;
    place := concat(statement_timestamp(), ' ', hashtextextended(stack, 0));
    IF place = current_setting('idempotency_state.safe_place', true) THEN RETURN; END IF;

    IF EXISTS (
        SELECT FROM (SELECT current_query()
                     UNION ALL
                     SELECT statement FROM pg_prepared_statements
                     WHERE from_sql AND name = (SELECT idempotency.unquote(parts[1]) FROM regexp_match(
                         current_query(), E'\\mexecute\\s+(\\w+|"[^"]*")', 'i') AS parts)
                     UNION ALL
                     SELECT (regexp_matches(stack, E'\\nSQL statement "(.*?)"\\nPL/pgSQL function ', 'g'))[1]
                    ) AS running (statement)
        WHERE CASE WHEN statement ~* 'idem_(once|try)' AND statement ~* 'update|delete|merge|share'
                   THEN idempotency.has_rechecked_call(statement) END) THEN
        RAISE 'cannot take an idempotency key for the rows of an UPDATE, DELETE, MERGE or locking SELECT'
            USING ERRCODE = 'feature_not_supported',
                  DETAIL = 'After waiting for a row, the server would call the function again, find the key '
                           'taken, and skip the work.',
                  HINT = 'Take the key first, as in WITH fresh AS MATERIALIZED (SELECT WHERE idem_once(...)) '
                         'UPDATE ... FROM fresh, or in IF idem_once(...) THEN. With a key for each row, '
                         'choose and lock the rows in a CTE before that.';
    END IF;
    PERFORM set_config('idempotency_state.safe_place', place, true);
END $$;
