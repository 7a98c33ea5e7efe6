/*
 * handler.c
 *	  Finding and calling the routine that idem_call guards.
 *
 * The name is looked up in the catalogs and never reaches the SQL parser.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_func.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "api/arguments.h"
#include "api/handler.h"
#include "api/statement.h"
#include "compat.h"
#include "storage/fingerprint.h"

/* NIL for anything but one name, with or without a schema. */
static List *
parse_name(const text *name)
{
	List *parts;
	List *qualified_name = NIL;
	ListCell *cell;

	if (!SplitIdentifierString(text_to_cstring(name), '.', &parts) || list_length(parts) > 2)
		return NIL;

	foreach(cell, parts)
		qualified_name = lappend(qualified_name, makeString(lfirst(cell)));
	return qualified_name;
}

static Oid
find_jsonb_function(List *name)
{
	const Oid argument_type = JSONBOID;
	Oid function = name == NIL ? InvalidOid : LookupFuncName(name, 1, &argument_type, true);

	if (OidIsValid(function) && get_func_prokind(function) == PROKIND_FUNCTION &&
		get_func_rettype(function) == JSONBOID && !get_func_retset(function))
		return function;
	return InvalidOid;
}

/* The functions and procedures that the name can stand for, by OID. */
static List *
find_namesakes(List *name)
{
	FuncCandidateList candidate =
		name == NIL ? NULL : FuncnameGetCandidates(name, -1, NIL, false, false, false, true);
	List *namesakes = NIL;

	for (; candidate != NULL; candidate = candidate->next)
	{
		char kind = get_func_prokind(candidate->oid);

		if (kind == PROKIND_FUNCTION || kind == PROKIND_PROCEDURE)
			namesakes = lappend_oid(namesakes, candidate->oid);
	}
	list_sort(namesakes, list_oid_cmp);
	return namesakes;
}

static Routine *
choose_routine(const char *name, List *namesakes, Jsonb *request)
{
	Routine *chosen = NULL;
	const char *first_misfit = NULL;
	ListCell *cell;

	if (namesakes == NIL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
			errmsg("handler \"%s\" does not exist", name),
			errhint(
				"Give the function's name without parentheses, and with its schema unless that is on search_path."));

	foreach(cell, namesakes)
	{
		Routine *routine = routine_read(lfirst_oid(cell));
		const char *misfit = routine_misfit(routine, request);

		if (misfit == NULL && chosen != NULL)
			ereport(
				ERROR, errcode(ERRCODE_AMBIGUOUS_FUNCTION),
				errmsg("handler \"%s\" is not unique", name),
				errdetail("More than one function or procedure of that name fits the request."));
		if (misfit == NULL)
			chosen = routine;
		else if (first_misfit == NULL)
			first_misfit = misfit;
	}

	if (chosen == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("handler \"%s\" does not fit the request", name),
				errdetail_internal("%s", first_misfit));
	return chosen;
}

/*
 * Returns the handler that the name stands for, or raises an error.  Also
 * checks EXECUTE, so that a replay is refused to whoever could not have run
 * the handler.
 */
Handler
handler_find(const text *name, NullableDatum request)
{
	List *parts = parse_name(name);
	Handler handler = {.oid = find_jsonb_function(parts)};
	AclResult permission;

	if (!OidIsValid(handler.oid))
	{
		handler.by_name = choose_routine(text_to_cstring(name), find_namesakes(parts),
										 request.isnull ? NULL : DatumGetJsonbP(request.value));
		handler.oid = handler.by_name->oid;
	}

	permission = function_aclcheck(handler.oid, GetUserId(), ACL_EXECUTE);
	if (permission != ACLCHECK_OK)
		aclcheck_error(permission,
					   get_func_prokind(handler.oid) == PROKIND_PROCEDURE ? OBJECT_PROCEDURE
																		  : OBJECT_FUNCTION,
					   get_func_name(handler.oid));
	return handler;
}

/* The name counts and not the OID, so that a retry still replays after a restore or a new
 * definition. */
Digest
handler_fingerprint(const Handler *handler, NullableDatum request)
{
	const char *schema = get_namespace_name_or_temp(get_func_namespace(handler->oid));
	const char *name = get_func_name(handler->oid);

	if (schema == NULL || name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function with OID %u does not exist", handler->oid));
	return fingerprint_with_handler(argument_request(request, SQL_NULL), schema, name);
}

/* Returns the handler's response in the caller's memory context. */
NullableDatum
handler_call(const Handler *handler, NullableDatum request)
{
	if (handler->by_name != NULL)
		return routine_call(handler->by_name,
							request.isnull ? NULL : DatumGetJsonbP(request.value));

	return call_function(
		handler->oid, JSONBOID,
		list_make1(makeConst(JSONBOID, -1, InvalidOid, -1, request.value, request.isnull, false)));
}
