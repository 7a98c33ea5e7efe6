/*
 * functions.c
 *	  The SQL functions that ask for a key.
 *
 * Each checks all of its arguments before it acts.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/arguments.h"
#include "api/entry.h"
#include "api/handler.h"
#include "api/insert.h"
#include "api/result.h"
#include "protocol/begin.h"
#include "protocol/finish.h"
#include "protocol/lookup.h"

PG_FUNCTION_INFO_V1(idem_begin);
PG_FUNCTION_INFO_V1(idem_once);
PG_FUNCTION_INFO_V1(idem_try);
PG_FUNCTION_INFO_V1(idem_call);
PG_FUNCTION_INFO_V1(idem_insert);
PG_FUNCTION_INFO_V1(idem_lookup);

PGDLLEXPORT Datum
idem_begin(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		REQUEST,
		SCOPE,
		TTL,
		WAIT,
		LEASE,
		REQUEST_BODY,
		ISSUED_AT
	};
	Request request = {0};
	IdemResult result;

	enter_function("idem_begin()", NEEDS_GRANT | NEEDS_TO_WRITE);
	request.key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));
	request.ttl = argument_ttl(ARGUMENT(TTL));
	request.wait = argument_wait(ARGUMENT(WAIT));
	request.lease = argument_lease(ARGUMENT(LEASE));
	request.issued_at = argument_issued_at(ARGUMENT(ISSUED_AT));
	request.fingerprint = argument_request(ARGUMENT(REQUEST), ARGUMENT(REQUEST_BODY));

	begin_key(&request, &result);
	return result_datum(fcinfo, &result);
}

/* The arguments of idem_once and idem_try. */
static Request
request_to_complete(FunctionCallInfo fcinfo)
{
	enum
	{
		KEY,
		REQUEST,
		SCOPE,
		TTL,
		ISSUED_AT
	};
	Request request = {0};

	request.key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));
	request.ttl = argument_ttl(ARGUMENT(TTL));
	request.issued_at = argument_issued_at(ARGUMENT(ISSUED_AT));
	request.fingerprint = argument_request(ARGUMENT(REQUEST), SQL_NULL);
	return request;
}

PGDLLEXPORT Datum
idem_once(PG_FUNCTION_ARGS)
{
	Request request;

	enter_function("idem_once()", NEEDS_GRANT | NEEDS_TO_WRITE);
	request = request_to_complete(fcinfo);

	PG_RETURN_BOOL(complete_key(&request) == KEY_ABSENT);
}

PGDLLEXPORT Datum
idem_try(PG_FUNCTION_ARGS)
{
	Request request;
	KeyState found;

	enter_function("idem_try()", NEEDS_GRANT | NEEDS_TO_WRITE);
	request = request_to_complete(fcinfo);
	request.accepts_mismatch = true;

	found = complete_key(&request);
	if (found == KEY_MISMATCHED)
		PG_RETURN_TEXT_P(cstring_to_text("mismatch"));
	PG_RETURN_TEXT_P(cstring_to_text(found == KEY_ABSENT ? "new" : "replay"));
}

PGDLLEXPORT Datum
idem_call(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		HANDLER,
		REQUEST,
		SCOPE,
		TTL,
		WAIT,
		ISSUED_AT
	};
	Request request = {0};
	Handler handler;
	IdemResult result;

	enter_function("idem_call()", NEEDS_GRANT | NEEDS_TO_WRITE);
	request.key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));
	request.ttl = argument_ttl(ARGUMENT(TTL));
	request.wait = argument_wait(ARGUMENT(WAIT));
	request.issued_at = argument_issued_at(ARGUMENT(ISSUED_AT));
	handler = handler_find(argument_handler(ARGUMENT(HANDLER)), ARGUMENT(REQUEST));
	request.fingerprint = handler_fingerprint(&handler, ARGUMENT(REQUEST));

	if (begin_key(&request, &result))
	{
		Response response =
			argument_response(handler_call(&handler, ARGUMENT(REQUEST)), SQL_NULL, SQL_NULL);

		result = finish_key(&request.key, NULL, &response);
	}
	return result_datum(fcinfo, &result);
}

PGDLLEXPORT Datum
idem_insert(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		TARGET,
		REQUEST,
		SCOPE,
		TTL,
		WAIT,
		ISSUED_AT,
		RESPONSE_COLUMNS
	};
	Request request = {0};
	Insertion insertion;
	IdemResult result;

	enter_function("idem_insert()", NEEDS_GRANT | NEEDS_TO_WRITE);
	request.key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));
	request.ttl = argument_ttl(ARGUMENT(TTL));
	request.wait = argument_wait(ARGUMENT(WAIT));
	request.issued_at = argument_issued_at(ARGUMENT(ISSUED_AT));
	insertion = insertion_check(ARGUMENT(TARGET), ARGUMENT(REQUEST), ARGUMENT(RESPONSE_COLUMNS));
	request.fingerprint = insertion_fingerprint(&insertion);

	if (begin_key(&request, &result))
	{
		Response response = argument_response(insertion_run(&insertion), SQL_NULL, SQL_NULL);

		result = finish_key(&request.key, NULL, &response);
	}
	return result_datum(fcinfo, &result);
}

PGDLLEXPORT Datum
idem_lookup(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		SCOPE
	};
	IdemKey key;
	IdemResult result;

	enter_function("idem_lookup()", NEEDS_GRANT);
	key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));

	look_up_key(&key, &result);
	return result_datum(fcinfo, &result);
}
