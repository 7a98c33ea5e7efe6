/*
 * member.c
 *	  Converting the members of a request to the types of columns and arguments.
 *
 * jsonb_populate_record does the converting.  It is given one member at a time,
 * so that an error can name the member.  It would refuse 3.0 for an integer,
 * which the fingerprint takes for 3, so such a number is trimmed first.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "api/member.h"
#include "compat.h"

Converter *
converter_make(const char *name, Oid type, int32 typmod)
{
	Converter *converter = palloc(sizeof(Converter));
	TupleDesc layout = CreateTemplateTupleDesc(1);
	List *arguments = list_make2(makeNullConst(RECORDOID, -1, InvalidOid),
								 makeNullConst(JSONBOID, -1, InvalidOid));
	Datum value = 0;
	bool isnull = true;

	TupleDescInitEntry(layout, 1, name, type, typmod, 0);
	converter->name = pstrdup(name);
	converter->empty_record =
		HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(layout), &value, &isnull));
	fmgr_info(F_JSONB_POPULATE_RECORD, &converter->populate_record);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_JSONB_POPULATE_RECORD, RECORDOID, arguments,
											 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
					   &converter->populate_record);
	return converter;
}

IDEM_NORETURN static void
rethrow_naming_member(const char *name, uint32 row_number)
{
	ErrorData *error = CopyErrorData();
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	FlushErrorState();
	if (category == ERRCODE_DATA_EXCEPTION || category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
		error->message =
			psprintf("cannot convert member \"%s\"%s: %s", name,
					 row_number == 0 ? "" : psprintf(" of row %u", row_number), error->message);
	ReThrowError(error);
}

/* The member's value.  row_number counts from 1, and is 0 for an object that is in no array. */
NullableDatum
converter_run(Converter *converter, Jsonb *object, uint32 row_number)
{
	MemoryContext caller_memory = CurrentMemoryContext;
	volatile Datum record = 0;
	NullableDatum result;

	PG_TRY();
	{
		record = FunctionCall2(&converter->populate_record, converter->empty_record,
							   JsonbPGetDatum(object));
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller_memory);
		rethrow_naming_member(converter->name, row_number);
	}
	PG_END_TRY();

	result.value = GetAttributeByNum(DatumGetHeapTupleHeader(record), 1, &result.isnull);
	return result;
}

static bool
has_decimals(const JsonbValue *value)
{
	return value->type == jbvNumeric &&
		   DatumGetInt32(DirectFunctionCall1(numeric_scale, NumericGetDatum(value->val.numeric))) >
			   0;
}

static bool
contains_decimals(Jsonb *json)
{
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	JsonbIteratorToken token;
	JsonbValue value;

	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if ((token == WJB_VALUE || token == WJB_ELEM) && has_decimals(&value))
			return true;
	}
	return false;
}

/* InvalidOid if the row type has no such field. */
static Oid
type_of_field(Oid row_type, const JsonbValue *name)
{
	Oid table = get_typ_typrelid(row_type);

	return get_atttype(table,
					   get_attnum(table, pnstrdup(name->val.string.val, name->val.string.len)));
}

/* Adds a value that is meant for the type.  Returns what pushJsonbValue does. */
static JsonbValue *
/* NOLINTNEXTLINE(misc-no-recursion): it checks the depth of the stack */
push_trimmed(JsonbParseState **builder, JsonbIteratorToken place, JsonbValue *value, Oid type)
{
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue part;
	JsonbValue *built = NULL;
	Oid part_type;

	check_stack_depth();
	type = OidIsValid(type) ? getBaseType(type) : InvalidOid;
	if ((type == INT2OID || type == INT4OID || type == INT8OID) && has_decimals(value))
		value->val.numeric = DatumGetNumeric(
			DirectFunctionCall1(numeric_trim_scale, NumericGetDatum(value->val.numeric)));
	if (value->type != jbvBinary || !OidIsValid(type) || type == JSONBOID || type == JSONOID)
		return pushJsonbValue(builder, place, value);

	/* An array of rows, and each dimension of an array, is meant for the type itself. */
	part_type = type_is_array(type) ? get_element_type(type) : type;
	iterator = JsonbIteratorInit(value->val.binary.data);
	while ((token = JsonbIteratorNext(&iterator, &part, true)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY)
			part_type = type_of_field(type, &part);
		built = token == WJB_VALUE || token == WJB_ELEM
					? push_trimmed(builder, token, &part, part_type)
					: pushJsonbValue(builder, token, token == WJB_KEY ? &part : NULL);
	}
	return built;
}

/* A row of the type, or an array of them, with no trailing zeros where an integer is expected. */
Jsonb *
trim_integers(Jsonb *value, Oid type)
{
	JsonbParseState *builder = NULL;
	JsonbValue whole;

	if (!contains_decimals(value))
		return value;
	JsonbToJsonbValue(value, &whole);
	return JsonbValueToJsonb(push_trimmed(&builder, WJB_ELEM, &whole, type));
}

/* The same for one member, which the object has.  The result is an object with only that. */
Jsonb *
trim_member(Jsonb *object, const char *name, Oid type)
{
	JsonbParseState *builder = NULL;
	JsonbValue key = {.type = jbvString,
					  .val.string = {.val = pstrdup(name), .len = (int) strlen(name)}};

	pushJsonbValue(&builder, WJB_BEGIN_OBJECT, NULL);
	pushJsonbValue(&builder, WJB_KEY, &key);
	push_trimmed(&builder, WJB_VALUE,
				 getKeyJsonValueFromContainer(&object->root, name, key.val.string.len, NULL), type);
	return JsonbValueToJsonb(pushJsonbValue(&builder, WJB_END_OBJECT, NULL));
}
