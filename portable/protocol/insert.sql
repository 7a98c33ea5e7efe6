-- idem_insert. Its statements run with the caller's rights and search_path, so the functions that run
-- them pin no search_path, and name the schema of every function, operator and type.

-- A name that is no column passes, so that a retry still replays after its column is dropped.
CREATE OR REPLACE FUNCTION idempotency.has_right_on_columns(caller name, target regclass, names text[], privilege text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN has_any_column_privilege(caller, target, privilege) AND NOT EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = target AND attnum > 0 AND NOT has_column_privilege(caller, target, attnum, privilege)
          AND (names IS NULL OR attname::text = ANY (names)));
END $$;

-- Whether it is a foreign table, has one as a partition, or is a view that names either, at any depth.
CREATE OR REPLACE FUNCTION idempotency.reaches_foreign_table(target regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_foreign_table) AND EXISTS (
        WITH RECURSIVE named (relation) AS (
            SELECT target::oid
            UNION
            SELECT refobjid FROM named
            JOIN pg_class ON pg_class.oid = relation AND relkind = 'v'
            JOIN pg_rewrite ON ev_class = relation
            JOIN pg_depend ON (classid, objid, refclassid) = (pg_rewrite.tableoid, pg_rewrite.oid, pg_class.tableoid))
        SELECT FROM pg_foreign_table LEFT JOIN pg_partition_ancestors(ftrelid) ON true
        JOIN named ON relation IN (ftrelid, relid));
END $$;

-- Checks the arguments, and returns the table's name. Also checks the caller's rights on the table,
-- so that a replay is refused to whoever could not have run the insert.
CREATE OR REPLACE FUNCTION idempotency.check_insert(
    caller name, key text, scope text, target regclass, request jsonb, response_columns text[])
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object record := pg_identify_object('pg_class'::regclass, coalesce(target, 0), 0);
    table_name text := object.schema || '.' || object.name;
    reaches_schema boolean;
    is_refused boolean;
BEGIN
    IF idempotency.needs_check(caller, key, scope) THEN
        PERFORM idempotency.check_call('idem_insert', caller, key, scope);
    END IF;

    -- The usual call needs no query.
    reaches_schema := has_schema_privilege(caller, to_regnamespace(object.schema), 'USAGE');
    IF object.type = 'table' AND jsonb_typeof(request) = 'object' AND response_columns IS NULL
       AND pg_partition_root(target) IS NULL AND reaches_schema
       AND has_table_privilege(caller, target, 'INSERT') AND has_table_privilege(caller, target, 'SELECT') THEN
        RETURN table_name;
    END IF;

    IF target IS NULL THEN PERFORM idempotency.refuse_argument('target', 'must not be null'); END IF;
    IF jsonb_typeof(request) IS DISTINCT FROM 'array' THEN request := jsonb_build_array(request); END IF;
    IF EXISTS (SELECT FROM jsonb_array_elements(request) WHERE jsonb_typeof(value) <> 'object') THEN
        PERFORM idempotency.refuse_argument('request', 'must be an object or an array of objects');
    ELSIF num_nulls(VARIADIC response_columns) > 0 THEN
        PERFORM idempotency.refuse_argument('response_columns', 'must not contain null');
    ELSIF table_name IS NULL THEN
        RAISE 'relation with OID % does not exist', target::oid USING ERRCODE = 'undefined_table';
    ELSIF idempotency.reaches_foreign_table(target) THEN
        RAISE 'cannot guard an insert into %', table_name
            USING ERRCODE = 'wrong_object_type',
                  DETAIL = 'The rows of a foreign table would not commit with the key, also through a view or as a partition.';
    ELSIF object.type NOT IN ('table', 'view') THEN
        RAISE 'cannot guard an insert into %', table_name
            USING ERRCODE = 'wrong_object_type', DETAIL = 'It is neither a table nor a view.';
    ELSIF NOT reaches_schema THEN
        RAISE 'permission denied for schema %', (parse_ident(object.schema))[1]
            USING ERRCODE = 'insufficient_privilege';
    END IF;

    is_refused := cardinality(response_columns) IS DISTINCT FROM 0
                  AND NOT has_table_privilege(caller, target, 'SELECT')
                  AND NOT idempotency.has_right_on_columns(caller, target, response_columns, 'SELECT');
    IF NOT is_refused AND NOT has_table_privilege(caller, target, 'INSERT') THEN
        is_refused := NOT idempotency.has_right_on_columns(
            caller, target, ARRAY(SELECT DISTINCT jsonb_object_keys(value) FROM jsonb_array_elements(request)), 'INSERT');
    END IF;
    IF is_refused THEN
        RAISE 'permission denied for % %', object.type, (parse_ident(object.name))[1]
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN table_name;
END $$;

-- Raises an error for a name that is no column. The parser would shorten a long one, and take t.f for
-- a call of f.
CREATE OR REPLACE FUNCTION idempotency.quote_column(target regclass, name text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN has_column_privilege(target, name, 'SELECT') IS NULL THEN '""' ELSE quote_ident(name) END;

-- The statement that inserts $1, which is an object or an array of objects with the same members.
--
-- The record to fill is a row of NULLs. Given NULL itself, the function would check a missing member
-- against its domain, though it is to get its default.
CREATE OR REPLACE FUNCTION idempotency.plan_insert(
    target regclass, table_name text, objects jsonb, response_columns text[])
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    response text;
    columns text;
BEGIN
    IF response_columns IS NULL THEN
        response := 'pg_catalog.to_jsonb(t.*)';
    ELSE
        SELECT '(SELECT pg_catalog.to_jsonb(r.*) FROM (SELECT '
               || string_agg('t.' || idempotency.quote_column(target, name), ', ') || ') AS r)'
        INTO response FROM unnest(response_columns) AS name;
    END IF;

    SELECT string_agg(idempotency.quote_column(target, name), ', ')
    INTO columns FROM jsonb_object_keys(coalesce(objects -> 0, objects)) AS name;

    RETURN format('INSERT INTO %1$s AS t %2$s SELECT %3$s FROM pg_catalog.%4$s(ROW((NULL::%1$s).*)::%1$s, $1)%5$s',
                  table_name, '(' || columns || ')', columns,
                  CASE jsonb_typeof(objects) WHEN 'object' THEN 'jsonb_populate_record' ELSE 'jsonb_populate_recordset' END,
                  ' RETURNING ' || response);
END $$;

-- A statement cannot leave a column out for only some of its rows, so each series gets its own.
CREATE OR REPLACE FUNCTION idempotency.plan_series(
    target regclass, table_name text, request jsonb, response_columns text[])
RETURNS TABLE (statement text, objects jsonb) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Citus returns the rows of one statement in the order of its shards.
    one_by_one boolean := cardinality(response_columns) IS DISTINCT FROM 0
                          AND to_regclass('pg_catalog.pg_dist_local_group') IS NOT NULL;
BEGIN
    -- No rows still check the response's columns.
    PERFORM idempotency.plan_insert(target, table_name, '{}', response_columns);

    RETURN QUERY
    WITH elements AS (SELECT value, place, ARRAY(SELECT jsonb_object_keys(value)) AS members
                      FROM jsonb_array_elements(request) WITH ORDINALITY AS e (value, place)),
         marked AS (SELECT value, place, members IS DISTINCT FROM lag(members) OVER (ORDER BY place) AS differs
                    FROM elements),
         numbered AS (SELECT value, place, count(*) FILTER (WHERE differs OR one_by_one) OVER (ORDER BY place) AS number
                      FROM marked),
         series AS (SELECT number, jsonb_agg(value ORDER BY place) AS alike FROM numbered GROUP BY number)
    SELECT idempotency.plan_insert(target, table_name, alike, response_columns), alike FROM series ORDER BY number;
END $$;

-- A trigger may change the role, so this names nothing in the schema idempotency once a row is in.
CREATE OR REPLACE FUNCTION idempotency.run_insert(
    target regclass, table_name text, request jsonb, response_columns text[], OUT response jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    has_response boolean := (pg_catalog.cardinality(response_columns) OPERATOR(pg_catalog.=) 0) IS NOT TRUE;
    series pg_catalog.record;
    inserted pg_catalog.jsonb[];
BEGIN
    IF pg_catalog.jsonb_typeof(request) OPERATOR(pg_catalog.=) 'object' THEN
        IF has_response THEN
            EXECUTE idempotency.plan_insert(target, table_name, request, response_columns) INTO response USING request;
        ELSE
            EXECUTE idempotency.plan_insert(target, table_name, request, response_columns) USING request;
        END IF;
        RETURN;
    END IF;

    inserted := '{}';
    FOR series IN SELECT * FROM idempotency.plan_series(target, table_name, request, response_columns) LOOP
        IF has_response THEN
            FOR response IN EXECUTE series.statement USING series.objects LOOP
                inserted[pg_catalog.cardinality(inserted) OPERATOR(pg_catalog.+) 1] := response;
            END LOOP;
        ELSE
            EXECUTE series.statement USING series.objects;
        END IF;
    END LOOP;
    response := CASE WHEN has_response THEN pg_catalog.to_jsonb(inserted) END;
END $$;

-- The table's name is the request's body, so that a key never replays for another table.
CREATE OR REPLACE FUNCTION idempotency.insert(
    key text, target regclass, table_name text, request jsonb, scope text, ttl interval, wait interval,
    issued_at timestamptz, response_columns text[], OUT result @schema@.idem_result)
LANGUAGE plpgsql AS $$
BEGIN
    result := idempotency.begin_work(key, request, scope, ttl, wait, pg_catalog.convert_to(table_name, 'UTF8'), issued_at);
    IF result.outcome OPERATOR(pg_catalog.=) 'new' THEN
        request := idempotency.fit_rows(target, table_name, request);
        result := idempotency.finish_work(key, idempotency.run_insert(target, table_name, request, response_columns), scope);
    END IF;
END $$;
