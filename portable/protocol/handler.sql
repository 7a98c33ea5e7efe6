-- idem_call. Its handler is found and run with the caller's rights and search_path, so the functions
-- that do it pin no search_path, and name the schema of every function, operator and type.

-- Checks what idem_begin would, so that the errors come in the C edition's order. Returns the handler.
CREATE OR REPLACE FUNCTION idempotency.check_handler_call(caller name, key text, scope text, handler text)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_call('idem_call', caller, key, scope);
    END IF;
    IF (octet_length(handler) <= 1024) IS NOT TRUE THEN
        PERFORM idempotency.check_text(handler, 'handler');
    END IF;
    RETURN handler;
END $$;

-- Also checks EXECUTE, so that a replay is refused to whoever could not have run the handler.
CREATE OR REPLACE FUNCTION idempotency.find_handler(handler text) RETURNS regproc
LANGUAGE plpgsql AS $$
DECLARE
    function pg_catalog.oid;
BEGIN
    -- One name or two, each plain or in double quotes.
    IF handler OPERATOR(pg_catalog.~)
       E'^(\\s*(("[^"]*")+|[^\\s."()]+)\\s*[.])?\\s*(("[^"]*")+|[^\\s."()]+)\\s*$' THEN
        function := pg_catalog.to_regprocedure(pg_catalog.concat(handler, '(pg_catalog.jsonb)'));
    END IF;

    -- This is NULL for a procedure, and starts with SETOF for a set.
    IF (pg_catalog.pg_get_function_result(function)
        OPERATOR(pg_catalog.=) pg_catalog.pg_typeof(NULL::pg_catalog.jsonb)::pg_catalog.text) IS NOT TRUE THEN
        RAISE 'handler "%" is not a function from jsonb to jsonb', handler
            USING ERRCODE = 'undefined_function',
                  HINT = 'Give the function''s name without parentheses, and with its schema unless '
                         'that is on search_path.';
    ELSIF NOT pg_catalog.has_function_privilege(function, 'EXECUTE') THEN
        RAISE 'permission denied for function %',
            (SELECT proname FROM pg_catalog.pg_proc WHERE oid OPERATOR(pg_catalog.=) function)
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN function;
END $$;

CREATE OR REPLACE FUNCTION idempotency.call(
    key text, handler text, request jsonb, scope text, ttl interval, wait interval,
    issued_at timestamptz, OUT result @schema@.idem_result)
LANGUAGE plpgsql AS $$
DECLARE
    function pg_catalog.regproc := idempotency.find_handler(handler);
    response pg_catalog.jsonb;
BEGIN
    result := idempotency.begin_key(current_user, key, request, scope, ttl, wait, NULL, NULL,
                                    issued_at);
    IF result.outcome OPERATOR(pg_catalog.=) 'new' THEN
        EXECUTE pg_catalog.format('SELECT %s($1)', function) INTO response USING request;
        result := idempotency.finish(current_user, key, response, scope, NULL, NULL, NULL);
    END IF;
END $$;
