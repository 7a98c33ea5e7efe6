/*
 * owners.c
 *	  The SQL functions for the owner of a key.
 *
 * Each checks all of its arguments before it acts.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"

#include "api/arguments.h"
#include "api/entry.h"
#include "api/result.h"
#include "protocol/claims.h"
#include "protocol/finish.h"
#include "protocol/spend.h"

PG_FUNCTION_INFO_V1(idem_finish);
PG_FUNCTION_INFO_V1(idem_checkpoint);
PG_FUNCTION_INFO_V1(idem_release);
PG_FUNCTION_INFO_V1(idem_spend);
PG_FUNCTION_INFO_V1(idem_forget);
PG_FUNCTION_INFO_V1(idem_extend);

/* A token is a right of its own.  A wrong one gets the same answer whatever the key's state. */
static int
needs_of_owner(NullableDatum token)
{
	return token.isnull ? NEEDS_GRANT | NEEDS_TO_WRITE : NEEDS_TO_WRITE;
}

/* A transaction may end its own claim under any role, so that its work can SET ROLE. */
static int
needs_to_end(NullableDatum key, NullableDatum scope, NullableDatum token)
{
	IdemKey claimed;

	if (token.isnull && argument_is_key(key, scope))
	{
		claimed = argument_key(key, scope);
		if (claim_find(&claimed) != NULL)
			return NEEDS_TO_WRITE;
	}
	return needs_of_owner(token);
}

PGDLLEXPORT Datum
idem_finish(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		RESPONSE,
		SCOPE,
		RESPONSE_STATUS,
		RESPONSE_BODY,
		TOKEN
	};
	IdemKey key;
	Response response;
	IdemResult result;

	enter_function("idem_finish()", needs_to_end(ARGUMENT(KEY), ARGUMENT(SCOPE), ARGUMENT(TOKEN)));
	key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));
	response =
		argument_response(ARGUMENT(RESPONSE), ARGUMENT(RESPONSE_STATUS), ARGUMENT(RESPONSE_BODY));

	result = finish_key(&key, argument_token(ARGUMENT(TOKEN)), &response);
	return result_datum(fcinfo, &result);
}

PGDLLEXPORT Datum
idem_checkpoint(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		CHECKPOINT,
		SCOPE,
		LEASE,
		TOKEN
	};
	IdemKey key;
	Duration lease;

	enter_function("idem_checkpoint()", needs_of_owner(ARGUMENT(TOKEN)));
	key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));
	lease = argument_lease(ARGUMENT(LEASE));

	PG_RETURN_TIMESTAMPTZ(checkpoint_key(&key, argument_token(ARGUMENT(TOKEN)),
										 argument_checkpoint(ARGUMENT(CHECKPOINT)), lease));
}

PGDLLEXPORT Datum
idem_release(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		SCOPE,
		TOKEN
	};
	IdemKey key;

	enter_function("idem_release()", needs_to_end(ARGUMENT(KEY), ARGUMENT(SCOPE), ARGUMENT(TOKEN)));
	key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));

	PG_RETURN_BOOL(release_key(&key, argument_token(ARGUMENT(TOKEN))));
}

PGDLLEXPORT Datum
idem_spend(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		SCOPE,
		TOKEN,
		FORCE
	};
	IdemKey key;

	/* This follows every read of a request, so a reader is spared even the checks. */
	if (!argument_force(ARGUMENT(FORCE)) && !transaction_has_written())
		PG_RETURN_BOOL(false);

	enter_function("idem_spend()", needs_of_owner(ARGUMENT(TOKEN)));
	key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));

	spend_lease(&key, argument_token(ARGUMENT(TOKEN)));
	PG_RETURN_BOOL(true);
}

PGDLLEXPORT Datum
idem_forget(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		SCOPE,
		TOKEN
	};
	IdemKey key;

	enter_function("idem_forget()", needs_of_owner(ARGUMENT(TOKEN)));
	key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));

	PG_RETURN_BOOL(forget_lease(&key, argument_token(ARGUMENT(TOKEN))));
}

PGDLLEXPORT Datum
idem_extend(PG_FUNCTION_ARGS)
{
	enum
	{
		KEY,
		TTL,
		SCOPE,
		TOKEN
	};
	IdemKey key;
	Duration ttl;

	enter_function("idem_extend()", needs_of_owner(ARGUMENT(TOKEN)));
	key = argument_key(ARGUMENT(KEY), ARGUMENT(SCOPE));
	ttl = extend_key(&key, argument_token(ARGUMENT(TOKEN)), argument_required_ttl(ARGUMENT(TTL)));

	return DirectFunctionCall1(interval_justify_hours, interval_datum(ttl));
}
