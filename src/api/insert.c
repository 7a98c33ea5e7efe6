/*
 * insert.c
 *	  Checking and running the insert that idem_insert guards.
 *
 * Names reach the parser only in quotes, and values only as a parameter.  The
 * table is not locked until the key is new, so a replay never waits for it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "api/arguments.h"
#include "api/foreign.h"
#include "api/insert.h"
#include "api/json.h"
#include "api/member.h"
#include "api/statement.h"
#include "compat.h"
#include "storage/citus.h"
#include "storage/fingerprint.h"

static uint32
count_rows(Jsonb *rows)
{
	return JB_ROOT_IS_OBJECT(rows) ? 1 : JB_ROOT_COUNT(rows);
}

/* NULL if that element of the request is no object. */
static JsonbContainer *
row_at(Jsonb *rows, uint32 position)
{
	JsonbValue *element;
	JsonbContainer *row;

	CHECK_FOR_INTERRUPTS();
	if (JB_ROOT_IS_OBJECT(rows))
		return &rows->root;

	element = getIthJsonbValueFromContainer(&rows->root, position);
	row = element->type == jbvBinary ? element->val.binary.data : NULL;
	pfree(element);
	return row != NULL && JsonContainerIsObject(row) ? row : NULL;
}

static Jsonb *
argument_rows(NullableDatum request)
{
	Jsonb *rows = request.isnull ? NULL : DatumGetJsonbP(request.value);
	bool is_valid = rows != NULL;

	for (uint32 i = 0; is_valid && i < count_rows(rows); i++)
		is_valid = row_at(rows, i) != NULL;
	if (!is_valid)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"request\" must be an object or an array of objects"));
	return rows;
}

/* Returns the table's name, if it is of a kind whose rows commit with the key. */
static const char *
check_target(Oid table)
{
	char kind = get_rel_relkind(table);
	const char *schema = get_namespace_name(get_rel_namespace(table));
	const char *name = get_rel_name(table);

	if (schema == NULL || name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", table));

	name = quote_qualified_identifier(schema, name);
	if (reaches_foreign_table(table))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot guard an insert into %s", name),
			errdetail(
				"The rows of a foreign table would not commit with the key, also through a view or as a partition."));
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_VIEW)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot guard an insert into %s", name),
				errdetail("It is neither a table nor a view."));
	return name;
}

/* A name that is no column passes, so that a retry still replays after its column is dropped. */
static bool
has_right_on_columns(Oid table, List *names, AclMode right)
{
	ListCell *cell;

	foreach(cell, names)
	{
		AttrNumber column = get_attnum(table, strVal(lfirst(cell)));

		if (column > 0 && pg_attribute_aclcheck(table, column, GetUserId(), right) != ACLCHECK_OK)
			return false;
	}
	return true;
}

static bool
may_insert(const Insertion *insertion)
{
	Oid table = insertion->table;
	bool may;

	if (pg_class_aclcheck(table, GetUserId(), ACL_INSERT) == ACLCHECK_OK)
		return true;

	may = pg_attribute_aclcheck_all(table, GetUserId(), ACL_INSERT, ACLMASK_ANY) == ACLCHECK_OK;
	for (uint32 i = 0; may && i < count_rows(insertion->rows); i++)
		may = has_right_on_columns(table, member_names(row_at(insertion->rows, i)), ACL_INSERT);
	return may;
}

static bool
has_response(const Insertion *insertion)
{
	return insertion->returns_all_columns || insertion->response_columns != NIL;
}

static bool
may_read_response(const Insertion *insertion)
{
	Oid table = insertion->table;
	AclMaskHow how = insertion->returns_all_columns ? ACLMASK_ALL : ACLMASK_ANY;

	return !has_response(insertion) ||
		   pg_class_aclcheck(table, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
		   (pg_attribute_aclcheck_all(table, GetUserId(), ACL_SELECT, how) == ACLCHECK_OK &&
			has_right_on_columns(table, insertion->response_columns, ACL_SELECT));
}

static void
check_rights(const Insertion *insertion)
{
	Oid table = insertion->table;
	Oid schema = get_rel_namespace(table);

	if (schema_aclcheck(schema, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SCHEMA, get_namespace_name(schema));
	if (!may_insert(insertion) || !may_read_response(insertion))
		aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(get_rel_relkind(table)),
					   get_rel_name(table));
}

/*
 * Checks the arguments.  Also checks the caller's rights on the table, so that
 * a replay is refused to whoever could not have run the insert.
 */
Insertion
insertion_check(NullableDatum target, NullableDatum request, NullableDatum response_columns)
{
	Insertion insertion = {.returns_all_columns = response_columns.isnull};

	insertion.table = argument_target(target);
	insertion.rows = argument_rows(request);
	insertion.response_columns = argument_response_columns(response_columns);
	insertion.table_name = check_target(insertion.table);
	check_rights(&insertion);
	return insertion;
}

/* The table's name is the request's body, so that a key never replays for another table. */
Digest
insertion_fingerprint(const Insertion *insertion)
{
	const char *name = insertion->table_name;

	return fingerprint_request(
		insertion->rows, cstring_to_text(pg_server_to_any(name, (int) strlen(name), PG_UTF8)));
}

/* Checks each name, since the parser would shorten a long one, and take t.f for a call of f. */
static char *
column_list(Oid table, List *names, const char *prefix)
{
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach(cell, names)
	{
		const char *name = strVal(lfirst(cell));

		if (get_attnum(table, name) == InvalidAttrNumber)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("column \"%s\" of relation \"%s\" does not exist", name,
						   get_rel_name(table)));
		appendStringInfo(&list, "%s%s%s", list.len > 0 ? ", " : "", prefix, quote_identifier(name));
	}
	return list.data;
}

static const char *
returning_clause(const Insertion *insertion)
{
	if (insertion->returns_all_columns)
		return " RETURNING pg_catalog.to_jsonb(t.*)";
	if (!has_response(insertion))
		return "";
	return psprintf(" RETURNING (SELECT pg_catalog.to_jsonb(r.*) FROM (SELECT %s) AS r)",
					column_list(insertion->table, insertion->response_columns, "t."));
}

/*
 * Inserts an object, or an array of objects that all have these members.
 *
 * The record to fill is a row of NULLs.  Given NULL itself, the function would
 * check a missing member against its domain, though it is to get its default.
 */
static List *
insert_alike(const Insertion *insertion, const char *returning, List *members, Datum rows)
{
	const char *name = insertion->table_name;
	const char *columns = column_list(insertion->table, members, "");
	Oid type = JSONBOID;
	Statement statement = {
		.sql = psprintf(
			"INSERT INTO %s AS t %s SELECT %s FROM pg_catalog.%s(ROW((NULL::%s).*)::%s, $1)%s",
			name, members == NIL ? "" : psprintf("(%s)", columns), columns,
			JB_ROOT_IS_OBJECT(DatumGetJsonbP(rows)) ? "jsonb_populate_record"
													: "jsonb_populate_recordset",
			name, name, returning),
		.subject = insertion->table,
		.parameter_count = 1,
		.types = &type,
		.values = &rows};

	return statement_run(&statement);
}

/* A statement cannot leave a column out for only some of its rows, so each series gets its own. */
static List *
insert_series(const Insertion *insertion, const char *returning, uint32 *position)
{
	JsonbContainer *array = &insertion->rows->root;
	List *members = member_names(row_at(insertion->rows, *position));
	List *series = NIL;

	/* Citus returns the rows of one statement in the order of its shards. */
	bool one_by_one = has_response(insertion) && citus_is_installed();

	do
		series =
			lappend(series, JsonbValueToJsonb(getIthJsonbValueFromContainer(array, (*position)++)));
	while (!one_by_one && *position < JsonContainerSize(array) &&
		   equal(member_names(row_at(insertion->rows, *position)), members));

	return insert_alike(insertion, returning, members, array_of(series).value);
}

static List *
insert_array(const Insertion *insertion, const char *returning)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "idem_insert", ALLOCSET_DEFAULT_SIZES);
	List *inserted = NIL;

	for (uint32 position = 0; position < count_rows(insertion->rows);)
	{
		MemoryContext caller_memory = MemoryContextSwitchTo(scratch);
		List *rows = insert_series(insertion, returning, &position);
		ListCell *cell;

		MemoryContextSwitchTo(caller_memory);
		foreach(cell, rows)
			inserted = lappend(inserted, DatumGetJsonbPCopy(PointerGetDatum(lfirst(cell))));
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	return inserted;
}

/* NULL for a name that is no column, and for a column that takes any value. */
static Converter *
converter_for_column(Oid table, const char *name, Converter **converters)
{
	AttrNumber column = get_attnum(table, name);
	Oid type;
	int32 typmod;
	Oid collation;

	if (column <= 0)
		return NULL;
	if (converters[column] == NULL)
	{
		MemoryContext caller_memory = MemoryContextSwitchTo(GetMemoryChunkContext(converters));

		get_atttypetypmodcoll(table, column, &type, &typmod, &collation);
		if (type != TEXTOID && type != JSONBOID)
			converters[column] = converter_make(name, type, typmod);
		MemoryContextSwitchTo(caller_memory);
	}
	return converters[column];
}

/* The insert would refuse a value too, but could not tell where it is. */
static void
check_members(const Insertion *insertion)
{
	Converter **converters = palloc0((MaxHeapAttributeNumber + 1) * sizeof(Converter *));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "idem_insert", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_memory = MemoryContextSwitchTo(scratch);
	Jsonb *rows = insertion->rows;
	bool is_array = !JB_ROOT_IS_OBJECT(rows);

	for (uint32 i = 0; i < count_rows(rows); i++)
	{
		Jsonb *row =
			is_array ? JsonbValueToJsonb(getIthJsonbValueFromContainer(&rows->root, i)) : rows;
		List *names = member_names(&row->root);
		ListCell *cell;

		foreach(cell, names)
		{
			Converter *converter =
				converter_for_column(insertion->table, strVal(lfirst(cell)), converters);

			if (converter != NULL)
				converter_run(converter, row, is_array ? i + 1 : 0);
		}
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller_memory);
	MemoryContextDelete(scratch);
}

/* Inserts the rows, and returns the response. */
NullableDatum
insertion_run(Insertion *insertion)
{
	const char *returning = returning_clause(insertion);
	Jsonb *rows = trim_integers(insertion->rows, get_rel_type_id(insertion->table));
	List *inserted;

	insertion->rows = rows;
	check_members(insertion);
	if (JB_ROOT_IS_OBJECT(rows))
		return first_of(
			insert_alike(insertion, returning, member_names(&rows->root), JsonbPGetDatum(rows)));

	inserted = insert_array(insertion, returning);
	return has_response(insertion) ? array_of(inserted) : SQL_NULL;
}
