/*
 * result.c
 *	  Forming the rows that the SQL functions return.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "api/result.h"

#define FIELD_COUNT 9

static const Oid field_types[FIELD_COUNT] = {TEXTOID,  JSONBOID,	   INT4OID,
											 BYTEAOID, TIMESTAMPTZOID, INT4OID,
											 UUIDOID,  TIMESTAMPTZOID, JSONBOID};

static bool
has_fields(TupleDesc layout, const Oid *types, int count)
{
	bool matches = layout->natts == count;

	for (int i = 0; matches && i < count; i++)
		matches = TupleDescAttr(layout, i)->atttypid == types[i];
	return matches;
}

/* No result has more fields than idem_result. */
static Datum
form_row(TupleDesc layout, const NullableDatum *fields)
{
	Datum values[FIELD_COUNT];
	bool isnull[FIELD_COUNT];

	Assert(layout->natts <= FIELD_COUNT);
	for (int i = 0; i < layout->natts; i++)
	{
		values[i] = fields[i].value;
		isnull[i] = fields[i].isnull;
	}
	return HeapTupleGetDatum(heap_form_tuple(layout, values, isnull));
}

/* Not cached in fn_extra, which PL/pgSQL discards with every transaction. */
static TupleDesc
pin_result_layout(FmgrInfo *function)
{
	Oid type = get_fn_expr_rettype(function);
	TupleDesc layout =
		lookup_rowtype_tupdesc(OidIsValid(type) ? type : get_func_rettype(function->fn_oid), -1);

	if (!has_fields(layout, field_types, FIELD_COUNT))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("type \"idem_result\" is not as extension \"idempotency\" made it"));
	return layout;
}

/* Forms the idem_result that the called SQL function returns. */
Datum
result_datum(FunctionCallInfo fcinfo, const IdemResult *result)
{
	const NullableDatum fields[FIELD_COUNT] = {SQL_VALUE(CStringGetTextDatum(result->outcome)),
											   result->response.json,
											   result->response.status,
											   result->response.body,
											   result->expires_at,
											   result->attempt,
											   result->token,
											   result->lease_expires_at,
											   result->checkpoint};
	TupleDesc layout = pin_result_layout(fcinfo->flinfo);
	Datum row = form_row(layout, fields);

	ReleaseTupleDesc(layout);
	return row;
}

/* The row of a function with OUT parameters, which must be of these types. */
static Datum
out_parameters(FunctionCallInfo fcinfo, const Oid *types, const NullableDatum *fields, int count)
{
	TupleDesc layout;

	if (get_call_result_type(fcinfo, NULL, &layout) != TYPEFUNC_COMPOSITE ||
		!has_fields(layout, types, count))
		elog(ERROR, "%s() is declared with the wrong result type",
			 get_func_name(fcinfo->flinfo->fn_oid));
	return form_row(BlessTupleDesc(layout), fields);
}

static NullableDatum
count_field(int64 count)
{
	return SQL_VALUE(Int64GetDatum(count));
}

/* An interval with no days and no months. */
Datum
interval_datum(Duration span)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = span;
	return IntervalPGetDatum(interval);
}

/* Forms the row of idem_stats(). */
Datum
statistics_datum(FunctionCallInfo fcinfo, const Statistics *statistics)
{
	enum
	{
		OLDEST_REPLAY = COUNTER_COUNT,
		LAST_PURGE_AT,
		COUNT
	};
	Oid types[COUNT] = {[OLDEST_REPLAY] = INTERVALOID, [LAST_PURGE_AT] = TIMESTAMPTZOID};
	NullableDatum fields[COUNT];

	for (int counter = 0; counter < COUNTER_COUNT; counter++)
	{
		types[counter] = INT8OID;
		fields[counter] = count_field(statistics->counts[counter]);
	}
	fields[OLDEST_REPLAY] = statistics->counts[COUNTER_REPLAYED] == 0
								? SQL_NULL
								: SQL_VALUE(interval_datum(statistics->oldest_replay));
	fields[LAST_PURGE_AT] = time_or_null(statistics->last_purge_at);
	return out_parameters(fcinfo, types, fields, COUNT);
}

/* Forms the row of idem_health(). */
Datum
health_datum(FunctionCallInfo fcinfo, const Health *health)
{
	static const Oid types[] = {INT8OID, INT8OID, INTERVALOID, INTERVALOID, INT8OID};
	const NullableDatum fields[] = {
		count_field(health->leased), count_field(health->abandoned),
		health->abandoned == 0 ? SQL_NULL : SQL_VALUE(interval_datum(health->oldest_abandoned)),
		SQL_VALUE(interval_datum(health->purge_lag)), count_field(health->total_bytes)};

	return out_parameters(fcinfo, types, fields, lengthof(types));
}
