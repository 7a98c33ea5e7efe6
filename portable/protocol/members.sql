-- Fitting the members of a request to the columns of idem_insert or the arguments of idem_call.
--
-- The server converts them inside the work's statement, where it refuses 3.0 for an integer and does
-- not say which member it refused. So they are converted once beforehand, as a trial, and looked at
-- one by one if that fails. A SOURCE is the FROM item that converts $1.

-- The value, with no trailing zeros where the type has an integer.
CREATE OR REPLACE FUNCTION idempotency.trim_integers(value jsonb, type oid) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    described record;
BEGIN
    IF type IN ('smallint'::regtype, 'integer'::regtype, 'bigint'::regtype) AND jsonb_typeof(value) = 'number' THEN
        RETURN to_jsonb(trim_scale(value::numeric));
    ELSIF type IS NULL OR type IN ('json'::regtype, 'jsonb'::regtype) OR value IN ('[]', '{}')
          OR jsonb_typeof(value) NOT IN ('number', 'array', 'object') THEN
        RETURN value;
    END IF;

    SELECT typbasetype, typelem, typrelid INTO described FROM pg_type WHERE oid = type;
    IF described.typbasetype <> 0 THEN
        RETURN idempotency.trim_integers(value, described.typbasetype);
    ELSIF jsonb_typeof(value) = 'array' THEN
        -- An array of rows, and each dimension of an array, is meant for the type itself.
        RETURN (SELECT jsonb_agg(idempotency.trim_integers(element, coalesce(nullif(described.typelem, 0), type)) ORDER BY n)
                FROM jsonb_array_elements(value) WITH ORDINALITY AS e (element, n));
    ELSIF jsonb_typeof(value) = 'object' THEN
        RETURN (SELECT jsonb_object_agg(name, idempotency.trim_integers(field, atttypid))
                FROM jsonb_each(value) AS e (name, field)
                LEFT JOIN pg_attribute ON attrelid = described.typrelid AND attname = name);
    END IF;
    RETURN value;
END $$;

-- The routine's inputs that the request has members for, each as a column's definition too.
CREATE OR REPLACE FUNCTION idempotency.list_inputs(routine oid, request jsonb)
RETURNS TABLE (name text, type oid, definition text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT input.name, input.type, format('%I %s.%I', input.name, typnamespace::regnamespace, typname)
    FROM pg_proc,
         unnest(proargnames, coalesce(proallargtypes, proargtypes::oid[]), proargmodes)
             WITH ORDINALITY AS input (name, type, mode, place)
         JOIN pg_type ON pg_type.oid = input.type
    WHERE pg_proc.oid = routine AND coalesce(mode, 'i') NOT IN ('o', 't') AND jsonb_exists(request, input.name)
    ORDER BY place;
END $$;

CREATE OR REPLACE FUNCTION idempotency.record_source(definitions text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN 'pg_catalog.jsonb_to_record($1) AS r (' || definitions || ')';

-- The rest runs with the caller's search_path, since a conversion may depend on it.

-- Whether the source converts the value. If it does not and a member is named, that is an error.
CREATE OR REPLACE FUNCTION idempotency.converts(source text, value jsonb, member text, row_number bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    detail pg_catalog.text;
BEGIN
    EXECUTE pg_catalog.concat('SELECT FROM ', source) USING value;
    RETURN true;
EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
    IF member IS NULL THEN RETURN false; END IF;
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    member := pg_catalog.concat('cannot convert member "', member, '"',
                                ' of row ' OPERATOR(pg_catalog.||) row_number::pg_catalog.text, ': ', SQLERRM);
    IF detail OPERATOR(pg_catalog.=) '' THEN RAISE USING ERRCODE = SQLSTATE, MESSAGE = member; END IF;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = member, DETAIL = detail;
END $$;

-- Returns the request that the routine can take. source is NULL if there is nothing to convert.
CREATE OR REPLACE FUNCTION idempotency.fit_arguments(routine oid, source text, request jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    input pg_catalog.record;
BEGIN
    IF source IS NULL OR idempotency.converts(source, request, NULL, NULL) THEN RETURN request; END IF;

    FOR input IN SELECT * FROM idempotency.list_inputs(routine, request) LOOP
        request := pg_catalog.jsonb_set(request, ARRAY[input.name], idempotency.trim_integers(
            pg_catalog.jsonb_object_field(request, input.name), input.type));
        PERFORM idempotency.converts(idempotency.record_source(input.definition), request, input.name, NULL);
    END LOOP;
    RETURN request;
END $$;

-- Returns the request that the table can take. The record to fill is that of plan_insert.
CREATE OR REPLACE FUNCTION idempotency.fit_rows(target regclass, table_name text, request jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    is_array boolean := pg_catalog.jsonb_typeof(request) OPERATOR(pg_catalog.=) 'array';
    template CONSTANT pg_catalog.text := 'pg_catalog.jsonb_populate_record%2$s(ROW((NULL::%1$s).*)::%1$s, $1)';
    source pg_catalog.text := pg_catalog.format(template, table_name, CASE WHEN is_array THEN 'set' END);
    misfit pg_catalog.record;
BEGIN
    IF idempotency.converts(source, request, NULL, NULL) THEN RETURN request; END IF;
    request := idempotency.trim_integers(
        request, (SELECT reltype FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) target));
    IF idempotency.converts(source, request, NULL, NULL) THEN RETURN request; END IF;

    source := pg_catalog.format(template, table_name, '');
    SELECT * INTO misfit
    FROM pg_catalog.jsonb_array_elements(CASE WHEN is_array THEN request ELSE pg_catalog.jsonb_build_array(request) END)
         WITH ORDINALITY AS e (object, row_number)
    WHERE NOT idempotency.converts(source, object, NULL, NULL) LIMIT 1;

    PERFORM idempotency.converts(source, pg_catalog.jsonb_build_object(key, value), key,
                                 CASE WHEN is_array THEN misfit.row_number END)
    FROM pg_catalog.jsonb_each(misfit.object);
    RETURN request;
END $$;
