/*
 * arguments.c
 *	  Checking and converting the arguments of the SQL functions.
 *
 * Sizes are read from toast headers, so that an oversized value is refused
 * before it is fetched or decompressed.
 */
#include "postgres.h"

#include <math.h>

#include "access/detoast.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "settings.h"
#include "storage/fingerprint.h"
#include "storage/number.h"

/* A number takes at least 8 bytes of a jsonb value, and prints as at most 131072 + 16383 digits. */
#define MAX_DIGITS_PER_BYTE 20000

IDEM_NORETURN static void
report_null(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("argument \"%s\" must not be null", name));
}

IDEM_NORETURN static void
report_negative(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("argument \"%s\" must not be negative", name));
}

static int64
raw_size(NullableDatum datum)
{
	return datum.isnull ? 0 : (int64) (toast_raw_datum_size(datum.value) - VARHDRSZ);
}

static text *
short_text(NullableDatum datum, const char *name, int limit)
{
	if (datum.isnull)
		report_null(name);
	if (raw_size(datum) > limit)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("argument \"%s\" is %lld bytes long, and the limit is %d bytes", name,
					   (long long) raw_size(datum), limit));
	return DatumGetTextPP(datum.value);
}

/* Not isspace(), which depends on the locale. */
static bool
is_blank(const text *value)
{
	const char *bytes = VARDATA_ANY(value);

	for (Size i = 0; i < VARSIZE_ANY_EXHDR(value); i++)
	{
		if (bytes[i] != ' ' && (bytes[i] < '\t' || bytes[i] > '\r'))
			return false;
	}
	return true;
}

/* Checked against its limit. */
text *
argument_scope(NullableDatum scope)
{
	return short_text(scope, "scope", MAX_KEY_BYTES);
}

/* Both are checked against their limit, and the key must not be blank. */
IdemKey
argument_key(NullableDatum key, NullableDatum scope)
{
	text *key_text = short_text(key, "key", MAX_KEY_BYTES);

	if (is_blank(key_text))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"key\" must not be blank"));
	return key_make(argument_scope(scope), key_text);
}

/* Whether argument_key would raise no error. */
bool
argument_is_key(NullableDatum key, NullableDatum scope)
{
	return !key.isnull && !scope.isnull && raw_size(key) <= MAX_KEY_BYTES &&
		   raw_size(scope) <= MAX_KEY_BYTES && !is_blank(DatumGetTextPP(key.value));
}

/* The handler's name, not yet looked up. */
text *
argument_handler(NullableDatum handler)
{
	return short_text(handler, "handler", MAX_KEY_BYTES);
}

/* The table, not yet looked up. */
Oid
argument_target(NullableDatum target)
{
	if (target.isnull)
		report_null("target");
	return DatumGetObjectId(target.value);
}

/* A list of Strings, which is empty for NULL. */
List *
argument_response_columns(NullableDatum columns)
{
	List *names = NIL;
	ArrayIterator iterator;
	NullableDatum name;

	if (columns.isnull)
		return NIL;

	iterator = array_create_iterator(DatumGetArrayTypeP(columns.value), 0, NULL);
	while (array_iterate(iterator, &name.value, &name.isnull))
	{
		if (name.isnull)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("argument \"response_columns\" must not contain null"));
		names = lappend(names, makeString(TextDatumGetCString(name.value)));
	}
	return names;
}

/* The fingerprint of a request and its body.  Either may be NULL. */
Digest
argument_request(NullableDatum request, NullableDatum body)
{
	return fingerprint_request(request.isnull ? NULL : DatumGetJsonbP(request.value),
							   body.isnull ? NULL : DatumGetByteaPP(body.value));
}

/* An infinite interval has its fields at their limits, so it overflows too. */
static Duration
to_duration(Datum datum, const char *name)
{
	const Interval *interval = DatumGetIntervalP(datum);
	int64 days = (int64) interval->month * DAYS_PER_MONTH + interval->day;
	Duration span;

	if (pg_mul_s64_overflow(days, USECS_PER_DAY, &span) ||
		pg_add_s64_overflow(span, interval->time, &span) ||
		span >= END_TIMESTAMP - Max(GetCurrentTimestamp(), 0))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" is out of range", name));
	return span;
}

static Duration
to_positive_duration(Datum datum, const char *name)
{
	Duration span = to_duration(datum, name);

	if (span <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" must be positive", name));
	return span;
}

/* A positive span; for NULL, the setting idempotency.ttl. */
Duration
argument_ttl(NullableDatum ttl)
{
	return ttl.isnull ? (Duration) rint(setting_ttl_seconds * USECS_PER_SEC)
					  : to_positive_duration(ttl.value, "ttl");
}

/* A positive span. */
Duration
argument_required_ttl(NullableDatum ttl)
{
	if (ttl.isnull)
		report_null("ttl");
	return argument_ttl(ttl);
}

/* A positive span, or 0 for NULL. */
Duration
argument_lease(NullableDatum lease)
{
	return lease.isnull ? 0 : to_positive_duration(lease.value, "lease");
}

/* A positive span. */
Duration
argument_required_lease(NullableDatum lease)
{
	if (lease.isnull)
		report_null("lease");
	return argument_lease(lease);
}

/* A span that is not negative, or WAIT_NOT_GIVEN for NULL. */
Duration
argument_wait(NullableDatum wait)
{
	Duration span;

	if (wait.isnull)
		return WAIT_NOT_GIVEN;

	span = to_duration(wait.value, "wait");
	if (span < 0)
		report_negative("wait");
	return span;
}

/* NULL is refused, since taking it for false could let work run twice. */
bool
argument_force(NullableDatum force)
{
	if (force.isnull)
		report_null("force");
	return DatumGetBool(force.value);
}

/* A finite time, or NEVER for NULL. */
TimestampTz
argument_issued_at(NullableDatum issued_at)
{
	if (issued_at.isnull)
		return NEVER;
	if (TIMESTAMP_NOT_FINITE(DatumGetTimestampTz(issued_at.value)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"issued_at\" must be finite"));
	return DatumGetTimestampTz(issued_at.value);
}

/* A null pointer for NULL. */
const pg_uuid_t *
argument_token(NullableDatum token)
{
	return token.isnull ? NULL : DatumGetUUIDP(token.value);
}

/* A count that is not negative; NULL means no limit. */
int64
argument_max_keys(NullableDatum max_keys)
{
	if (max_keys.isnull)
		return PG_INT64_MAX;
	if (DatumGetInt64(max_keys.value) < 0)
		report_negative("max_keys");
	return DatumGetInt64(max_keys.value);
}

static void
check_size(int64 size, const char *what)
{
	if (size > setting_max_response_size)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("%s takes %lld bytes, and the limit is %d bytes", what, (long long) size,
				   setting_max_response_size),
			errhint(
				"Store a reference to the data instead, or raise idempotency.max_response_size."));
}

/* At least this many digits are printed for the value's numbers. */
static int64
printed_digits(Jsonb *json)
{
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	JsonbIteratorToken token;
	JsonbValue value;
	int64 digits = 0;

	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if ((token == WJB_VALUE || token == WJB_ELEM) && value.type == jbvNumeric)
		{
			WireNumber *number = number_to_wire(value.val.numeric);
			int weight = (int16) pg_ntoh16(number->weight);

			digits += Max(weight, 0) * DECIMALS_PER_DIGIT + pg_ntoh16(number->scale);
			pfree(number);
		}
	}
	return digits;
}

/*
 * 1e100000 is a few bytes until it is printed.  A value full of such numbers
 * could be stored, but neither sent to a client nor dumped.
 */
static NullableDatum
printable_json(NullableDatum datum, const char *what)
{
	Jsonb *json;

	if (datum.isnull)
		return datum;

	json = DatumGetJsonbP(datum.value);
	if ((int64) VARSIZE(json) * MAX_DIGITS_PER_BYTE > setting_max_response_size)
		check_size(printed_digits(json), what);
	return SQL_VALUE(JsonbPGetDatum(json));
}

/* The response, detoasted and within idempotency.max_response_size. */
Response
argument_response(NullableDatum json, NullableDatum status, NullableDatum body)
{
	check_size(raw_size(json) + raw_size(body), "response");
	if (!body.isnull)
		body.value = PointerGetDatum(DatumGetByteaPP(body.value));
	return (Response){printable_json(json, "response, with its numbers written out,"), status,
					  body};
}

/* The checkpoint, detoasted and within idempotency.max_response_size. */
NullableDatum
argument_checkpoint(NullableDatum checkpoint)
{
	check_size(raw_size(checkpoint), "checkpoint");
	return printable_json(checkpoint, "checkpoint, with its numbers written out,");
}
