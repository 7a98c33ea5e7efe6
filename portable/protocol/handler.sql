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

CREATE OR REPLACE FUNCTION idempotency.unquote(identifier text) RETURNS name
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN starts_with(identifier, '"')
            THEN replace(substr(identifier, 2, length(identifier) - 2), '""', '"')
            ELSE lower(identifier COLLATE "C") END;

-- The schema or NULL, and the name. Each is plain or in double quotes. NULL for any other text.
CREATE OR REPLACE FUNCTION idempotency.split_name(handler text) RETURNS name[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := regexp_match(
        handler, E'^(\\s*(("[^"]*")+|[^\\s."()]+)\\s*[.]){0,1}\\s*(("[^"]*")+|[^\\s."()]+)\\s*$');
BEGIN
    IF parts IS NULL THEN RETURN NULL; END IF;
    RETURN ARRAY[idempotency.unquote(parts[2]), idempotency.unquote(parts[4])];
END $$;

-- Whether a routine's name stands for it, after that schema or, for NULL, on the search_path.
CREATE OR REPLACE FUNCTION idempotency.is_named(routine oid, home oid, schema name) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE WHEN schema IS NULL THEN pg_function_is_visible(routine)
            WHEN schema = 'pg_temp' THEN home = pg_my_temp_schema()
            ELSE home = to_regnamespace(quote_ident(schema)) END;

-- One value as jsonb_to_record would convert it, for CALL, which takes no subquery.
CREATE OR REPLACE FUNCTION idempotency.convert_member(sample anyelement, value jsonb) RETURNS anyelement
LANGUAGE plpgsql AS $$
DECLARE
    converted pg_catalog.record :=
        pg_catalog.jsonb_populate_record(ROW(sample), pg_catalog.jsonb_build_object('f1', value));
BEGIN
    RETURN converted.f1;
END $$;

-- The statement that calls a row of pg_proc with the members of $1 as named arguments, and the shape
-- of its result for run_handler. Or else the misfit, a sentence that says why it cannot.
CREATE OR REPLACE FUNCTION idempotency.plan_call(
    routine record, request jsonb, OUT statement text, OUT shape text, OUT misfit text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unmatched jsonb := coalesce(request, '{}');
    inputs integer := 0;
    argument text;
    type pg_type;
    type_name text;
    arguments text[] := '{}';
    columns text[];
    source text;
    outputs integer;
BEGIN
    IF jsonb_typeof(unmatched) <> 'object' THEN
        misfit := 'The request is not an object, and the handler is not a function from jsonb to jsonb.';
        RETURN;
    END IF;

    FOR place IN 1 .. coalesce(cardinality(routine.proargmodes), routine.pronargs) LOOP
        argument := nullif(routine.proargnames[place], '');
        IF routine.proargmodes[place] IN ('o', 't') THEN
            CONTINUE WHEN routine.prokind = 'f';
            IF argument IS NULL THEN
                misfit := coalesce(misfit, 'An output argument of the procedure has no name.');
            END IF;
            arguments := (quote_ident(argument) || ' => NULL') || arguments;
            CONTINUE;
        END IF;

        inputs := inputs + 1;
        IF unmatched -> argument IS NULL THEN
            CONTINUE WHEN inputs > routine.pronargs - routine.pronargdefaults;
            misfit := coalesce(misfit, 'The argument "' || argument || '" has no member.',
                               'Argument ' || inputs || ' has neither a name nor a default.');
            CONTINUE;
        END IF;

        unmatched := unmatched - argument;
        SELECT * INTO type FROM pg_type WHERE oid = routine.proargtypes[inputs - 1];
        IF type.typtype = 'p' THEN
            misfit := coalesce(misfit, 'The argument "' || argument || '" has a pseudo-type.');
        END IF;
        type_name := type.typnamespace::regnamespace || '.' || quote_ident(type.typname);

        IF routine.prokind = 'f' THEN
            columns := columns || format('%I %s', argument, type_name);
            arguments := arguments || format('%1$I => r.%1$I', argument);
        ELSE
            -- An element of no array is a NULL that is not checked against its domain.
            arguments := arguments || format(
                '%1$I => idempotency.convert_member(%2$s, pg_catalog.jsonb_object_field($1, %1$L))', argument,
                format(CASE type.typtype WHEN 'd' THEN '(NULL::%s[])[1]' ELSE 'NULL::%s' END, type_name));
        END IF;
    END LOOP;

    IF unmatched <> '{}' THEN
        misfit := format('The member "%s" has no argument.', (SELECT jsonb_object_keys(unmatched) LIMIT 1));
    END IF;
    IF misfit IS NOT NULL THEN RETURN; END IF;

    -- Without this word before the last argument, names never match a variadic routine.
    IF routine.provariadic <> 0 AND request <> '{}' THEN
        arguments[cardinality(arguments)] := 'VARIADIC ' || arguments[cardinality(arguments)];
    END IF;
    statement := format('%s.%I(%s)', routine.pronamespace::regnamespace, routine.proname,
                        array_to_string(arguments, ', '));

    outputs := cardinality(array_remove(array_remove(routine.proargmodes, 'i'), 'v'));
    shape := CASE WHEN routine.prorettype = 'void'::regtype THEN 'void'
                  WHEN routine.prokind = 'f' THEN 'jsonb'
                  WHEN outputs = 1 THEN 'column'
                  ELSE 'row' END;
    source := 'pg_catalog.jsonb_to_record($1) AS r (' || array_to_string(columns, ', ') || ')';

    -- Only in FROM are the names of several outputs sure to be kept.
    statement := CASE WHEN routine.prokind = 'p' THEN 'CALL ' || statement
                      WHEN shape = 'void' THEN concat('SELECT ', statement, ' FROM ' || source)
                      WHEN outputs > 1 THEN concat('SELECT pg_catalog.to_jsonb(o.*) FROM ', source || ', ', statement, ' AS o')
                      ELSE concat('SELECT pg_catalog.to_jsonb(', statement, ')', ' FROM ' || source) END;
    IF routine.proretset AND shape = 'jsonb' THEN
        statement := format('SELECT coalesce(pg_catalog.jsonb_agg(element), ''[]'') FROM (%s) AS s (element)', statement);
    END IF;
END $$;

-- The short cut past choose_handler, which runs no query. It is for a function that is alone with its
-- name, returns one value, and has plainly named inputs that are exactly the request's members.
-- Pseudo-types cannot be a column's, and bit and character would get a length of 1 there. An input
-- without a name can seem to have one, as in "double precision".
CREATE OR REPLACE FUNCTION idempotency.plan_plain_call(function regproc, signature text, names text, request jsonb)
RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN jsonb_typeof(request) IS DISTINCT FROM 'object' THEN NULL
            WHEN signature ~ '^[a-z_][a-z0-9_]* [][a-z0-9_ .]+(, [a-z_][a-z0-9_]* [][a-z0-9_ .]+)*$'
                 AND signature !~ '^[^,]*jsonb$| (any|cstring|internal|record|unknown)| (bit|character)($|[,[])'
                 AND signature !~ '(^|, )[a-z]+ (precision|varying|with)'
                 AND pg_get_function_result(function) !~ '^(SETOF |TABLE[(]|void$)'
                 AND jsonb_exists_all(request, string_to_array(names, ','))
                 AND request - string_to_array(names, ',') = '{}'
                 AND has_function_privilege(function, 'EXECUTE')
            THEN format('SELECT pg_catalog.to_jsonb(%s(%s)) FROM pg_catalog.jsonb_to_record($1) AS r (%s)',
                        function, names, signature) END;

-- Returns the routine, what plan_call does, and the source for fit_arguments. Also checks EXECUTE, so
-- that a replay is refused to whoever could not have run the handler.
CREATE OR REPLACE FUNCTION idempotency.choose_handler(
    handler text, request jsonb, OUT function regproc, OUT statement text, OUT shape text, OUT source text)
LANGUAGE plpgsql AS $$
DECLARE
    parts pg_catalog.name[] := idempotency.split_name(handler);
    routine pg_catalog.record;
    plan pg_catalog.record;
    misfit pg_catalog.text;
BEGIN
    IF parts IS NOT NULL THEN
        function := pg_catalog.to_regprocedure(pg_catalog.concat(handler, '(pg_catalog.jsonb)'));
    END IF;

    -- This is NULL for a procedure, and starts with SETOF for a set.
    IF pg_catalog.pg_get_function_result(function)
       OPERATOR(pg_catalog.=) pg_catalog.pg_typeof(NULL::pg_catalog.jsonb)::pg_catalog.text THEN
        statement := pg_catalog.format('SELECT %s($1)', function);
        shape := 'jsonb';
    ELSE
        FOR routine IN
            SELECT oid, proname, pronamespace, prokind, provariadic, prorettype, proretset, pronargs,
                   pronargdefaults, proargtypes, proargmodes, proargnames
            FROM pg_catalog.pg_proc
            WHERE proname OPERATOR(pg_catalog.=) parts[2] AND prokind OPERATOR(pg_catalog.=) ANY ('{f,p}')
              AND idempotency.is_named(oid, pronamespace, parts[1])
            ORDER BY oid
        LOOP
            plan := idempotency.plan_call(routine, request);
            misfit := coalesce(misfit, plan.misfit);
            CONTINUE WHEN plan.statement IS NULL;
            IF statement IS NOT NULL THEN
                RAISE 'handler "%" is not unique', handler
                    USING ERRCODE = 'ambiguous_function',
                          DETAIL = 'More than one function or procedure of that name fits the request.';
            END IF;
            function := routine.oid;
            statement := plan.statement;
            shape := plan.shape;
            SELECT idempotency.record_source(pg_catalog.string_agg(definition, ', ')) INTO source
            FROM idempotency.list_inputs(function, request);
        END LOOP;
    END IF;

    IF statement IS NULL OR NOT pg_catalog.has_function_privilege(function, 'EXECUTE') THEN
        PERFORM idempotency.refuse_handler(handler, CASE WHEN statement IS NOT NULL THEN function END, misfit);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.refuse_handler(handler text, forbidden oid, misfit text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF forbidden IS NOT NULL THEN
        RAISE 'permission denied for %',
            (SELECT CASE prokind WHEN 'p' THEN 'procedure ' ELSE 'function ' END || proname
             FROM pg_proc WHERE oid = forbidden)
            USING ERRCODE = 'insufficient_privilege';
    ELSIF misfit IS NOT NULL THEN
        RAISE 'handler "%" does not fit the request', handler
            USING ERRCODE = 'undefined_function', DETAIL = misfit;
    END IF;
    RAISE 'handler "%" does not exist', handler
        USING ERRCODE = 'undefined_function',
              HINT = 'Give the function''s name without parentheses, and with its schema unless '
                     'that is on search_path.';
END $$;

-- The handler may change the role, so this names nothing in the schema idempotency.
CREATE OR REPLACE FUNCTION idempotency.run_handler(statement text, shape text, request jsonb, OUT response jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    outputs pg_catalog.record;
BEGIN
    IF shape OPERATOR(pg_catalog.=) 'jsonb' THEN
        EXECUTE statement INTO response USING request;
    ELSIF shape OPERATOR(pg_catalog.=) 'void' THEN
        EXECUTE statement USING request;
    ELSE
        EXECUTE statement INTO outputs USING request;
        IF shape OPERATOR(pg_catalog.=) 'row' THEN
            response := pg_catalog.to_jsonb(outputs);
        ELSIF NOT outputs IS NULL THEN
            SELECT value INTO response FROM pg_catalog.jsonb_each(pg_catalog.to_jsonb(outputs));
        END IF;
    END IF;
END $$;

-- The server's own error for a procedure that commits shows no way out.
CREATE OR REPLACE FUNCTION idempotency.run_procedure(statement text, shape text, request jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN idempotency.run_handler(statement, shape, request);
EXCEPTION WHEN invalid_transaction_termination THEN
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM,
                HINT = 'A handler runs in the transaction of its key. For a procedure that commits, take a lease '
                       'with idem_begin(..., lease => ...), call the procedure, and then call idem_finish with the token.';
END $$;

CREATE OR REPLACE FUNCTION idempotency.call(
    key text, handler text, request jsonb, scope text, ttl interval, wait interval,
    issued_at timestamptz, OUT result @schema@.idem_result)
LANGUAGE plpgsql AS $$
DECLARE
    function pg_catalog.regproc := CASE
        WHEN handler OPERATOR(pg_catalog.~) '^([a-z_][a-z0-9_]*[.]){0,1}[a-z_][a-z0-9_]*$'
        THEN pg_catalog.to_regproc(handler) END;
    signature pg_catalog.text := pg_catalog.pg_get_function_identity_arguments(function);
    names pg_catalog.text := pg_catalog.regexp_replace(pg_catalog.replace(signature, ', ', ','), ' [^,]*', '', 'g');
    statement pg_catalog.text := idempotency.plan_plain_call(function, signature, names, request);
    shape pg_catalog.text := 'jsonb';
    source pg_catalog.text := idempotency.record_source(signature);
    plan pg_catalog.record;
BEGIN
    IF statement IS NULL THEN
        plan := idempotency.choose_handler(handler, request);
        function := plan.function;
        statement := plan.statement;
        shape := plan.shape;
        source := plan.source;
    END IF;

    result := idempotency.begin_work(key, request, scope, ttl, wait, idempotency.mark_handler(function), issued_at);
    IF result.outcome OPERATOR(pg_catalog.=) 'new' THEN
        request := idempotency.fit_arguments(function, source, request);
        result := idempotency.finish_work(key, CASE WHEN pg_catalog.starts_with(statement, 'CALL ')
                                                    THEN idempotency.run_procedure(statement, shape, request)
                                                    ELSE idempotency.run_handler(statement, shape, request) END, scope);
    END IF;
END $$;
