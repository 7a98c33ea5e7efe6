/*
 * json.c
 *	  Taking a request apart, and putting a response together.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/value.h"

#include "api/json.h"
#include "storage/row.h"

/* A list of Strings, in the order in which jsonb keeps them. */
List *
member_names(JsonbContainer *object)
{
	JsonbIterator *iterator = JsonbIteratorInit(object);
	JsonbIteratorToken token;
	JsonbValue value;
	List *names = NIL;

	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY)
			names =
				lappend(names, makeString(pnstrdup(value.val.string.val, value.val.string.len)));
	}
	return names;
}

/* A list of Jsonb as one array.  A null pointer becomes null. */
NullableDatum
array_of(List *values)
{
	JsonbParseState *builder = NULL;
	ListCell *cell;

	pushJsonbValue(&builder, WJB_BEGIN_ARRAY, NULL);
	foreach(cell, values)
	{
		JsonbValue element = {.type = jbvNull};

		CHECK_FOR_INTERRUPTS();
		if (lfirst(cell) != NULL)
			JsonbToJsonbValue(lfirst(cell), &element);
		pushJsonbValue(&builder, WJB_ELEM, &element);
	}
	return SQL_VALUE(
		JsonbPGetDatum(JsonbValueToJsonb(pushJsonbValue(&builder, WJB_END_ARRAY, NULL))));
}

/* The first of a list of Jsonb, or NULL if there is none. */
NullableDatum
first_of(List *values)
{
	if (values == NIL || linitial(values) == NULL)
		return SQL_NULL;
	return SQL_VALUE(JsonbPGetDatum(linitial(values)));
}
