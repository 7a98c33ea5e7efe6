/*
 * routine.c
 *	  A function or procedure that takes a request's members as named arguments.
 *
 * The statement is made of names from the catalogs.  Nothing of the request
 * reaches the parser, and its values are parameters of the declared types.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "api/json.h"
#include "api/member.h"
#include "api/routine.h"
#include "api/statement.h"

static void
read_arguments(Routine *routine, HeapTuple entry)
{
	Oid *types;
	char **names;
	char *modes;
	int count = get_func_arg_info(entry, &types, &names, &modes);

	routine->input_types = palloc(count * sizeof(Oid));
	routine->input_names = palloc(count * sizeof(char *));
	for (int i = 0; i < count; i++)
	{
		char *name = names == NULL ? "" : names[i];

		if (modes != NULL && modes[i] != PROARGMODE_IN && modes[i] != PROARGMODE_VARIADIC)
			routine->output_count++;
		if (modes == NULL || (modes[i] != PROARGMODE_OUT && modes[i] != PROARGMODE_TABLE))
		{
			routine->input_types[routine->input_count] = types[i];
			routine->input_names[routine->input_count++] = name;
		}
		else if (routine->is_procedure)
			routine->output_names = lappend(routine->output_names, name);
	}
}

/* What a call needs to know of the routine. */
Routine *
routine_read(Oid oid)
{
	HeapTuple entry = SearchSysCache1(PROCOID, ObjectIdGetDatum(oid));
	Routine *routine = palloc0(sizeof(Routine));
	Form_pg_proc form;

	if (!HeapTupleIsValid(entry))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function with OID %u does not exist", oid));

	form = (Form_pg_proc) GETSTRUCT(entry);
	routine->oid = oid;
	routine->name =
		quote_qualified_identifier(get_namespace_name(form->pronamespace), NameStr(form->proname));
	routine->is_procedure = form->prokind == PROKIND_PROCEDURE;
	routine->is_variadic = OidIsValid(form->provariadic);
	routine->returns_void = form->prorettype == VOIDOID;
	routine->returns_set = form->proretset;
	routine->required_count = form->pronargs - form->pronargdefaults;
	read_arguments(routine, entry);
	ReleaseSysCache(entry);
	return routine;
}

static bool
has_input(const Routine *routine, const char *name)
{
	for (int i = 0; i < routine->input_count && name[0] != '\0'; i++)
	{
		if (strcmp(routine->input_names[i], name) == 0)
			return true;
	}
	return false;
}

static bool
has_member(Jsonb *request, const char *name)
{
	JsonbValue value;

	return request != NULL && name[0] != '\0' &&
		   getKeyJsonValueFromContainer(&request->root, name, (int) strlen(name), &value) != NULL;
}

/* A sentence that says why the routine cannot take the request, or NULL if it can. */
const char *
routine_misfit(const Routine *routine, Jsonb *request)
{
	List *members;
	ListCell *cell;

	if (request != NULL && !JB_ROOT_IS_OBJECT(request))
		return "The request is not an object, and the handler is not a function from jsonb to jsonb.";

	members = request == NULL ? NIL : member_names(&request->root);
	foreach(cell, members)
	{
		if (!has_input(routine, strVal(lfirst(cell))))
			return psprintf("The member \"%s\" has no argument.", strVal(lfirst(cell)));
	}

	for (int i = 0; i < routine->input_count; i++)
	{
		const char *name = routine->input_names[i];

		if (has_member(request, name))
		{
			if (get_typtype(routine->input_types[i]) == TYPTYPE_PSEUDO)
				return psprintf("The argument \"%s\" has a pseudo-type.", name);
		}
		else if (i < routine->required_count)
			return name[0] == '\0'
					   ? psprintf("Argument %d has neither a name nor a default.", i + 1)
					   : psprintf("The argument \"%s\" has no member.", name);
	}

	foreach(cell, routine->output_names)
	{
		if (*(const char *) lfirst(cell) == '\0')
			return "An output argument of the procedure has no name.";
	}
	return NULL;
}

/* Gives the statement a parameter for each input.  That of a missing member is not used. */
static void
convert_members(const Routine *routine, Jsonb *request, Statement *statement)
{
	int count = routine->input_count;
	Datum *values = palloc(count * sizeof(Datum));
	char *nulls = palloc(count);

	for (int i = 0; i < count; i++)
	{
		const char *name = routine->input_names[i];
		Oid type = routine->input_types[i];
		NullableDatum member = {.isnull = true};

		if (has_member(request, name))
			member =
				converter_run(converter_make(name, type, -1), trim_member(request, name, type), 0);
		values[i] = member.value;
		nulls[i] = member.isnull ? 'n' : ' ';
	}
	statement->parameter_count = count;
	statement->types = routine->input_types;
	statement->values = values;
	statement->nulls = nulls;
}

static char *
argument_list(const Routine *routine, Jsonb *request)
{
	uint32 members_left = request == NULL ? 0 : JB_ROOT_COUNT(request);
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach(cell, routine->output_names)
		appendStringInfo(&list, "%s%s => NULL", list.len > 0 ? ", " : "",
						 quote_identifier(lfirst(cell)));

	for (int i = 0; i < routine->input_count; i++)
	{
		if (!has_member(request, routine->input_names[i]))
			continue;

		/* Without this word before the last argument, names never match a variadic routine. */
		members_left--;
		appendStringInfo(&list, "%s%s%s => $%d", list.len > 0 ? ", " : "",
						 routine->is_variadic && members_left == 0 ? "VARIADIC " : "",
						 quote_identifier(routine->input_names[i]), i + 1);
	}
	return list.data;
}

/* The server's own error for a procedure that commits shows no way out. */
static List *
run_procedure(const Statement *statement)
{
	MemoryContext caller_memory = CurrentMemoryContext;
	List *volatile rows = NIL;

	PG_TRY();
	{
		rows = statement_run(statement);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (geterrcode() != ERRCODE_INVALID_TRANSACTION_TERMINATION)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller_memory);
		error = CopyErrorData();
		FlushErrorState();
		error->hint = pstrdup(
			"A handler runs in the transaction of its key. For a procedure that commits, take a lease with idem_begin(..., lease => ...), call the procedure, and then call idem_finish with the token.");
		ReThrowError(error);
	}
	PG_END_TRY();
	return rows;
}

/* Calls a routine that fits the request, which may be NULL, and returns the response. */
NullableDatum
routine_call(const Routine *routine, Jsonb *request)
{
	char *call = psprintf("%s(%s)", routine->name, argument_list(routine, request));
	Statement statement = {.subject = routine->oid};
	List *rows;

	if (routine->is_procedure)
		statement.sql = psprintf("CALL %s", call);
	else if (routine->returns_void)
		statement.sql = psprintf("SELECT %s", call);
	else if (routine->output_count > 1) /* only in FROM are their names sure to be kept */
		statement.sql = psprintf("SELECT pg_catalog.to_jsonb(o.*) FROM %s AS o", call);
	else
		statement.sql = psprintf("SELECT pg_catalog.to_jsonb(%s)", call);

	if (request != NULL && JB_ROOT_COUNT(request) > 0)
		convert_members(routine, request, &statement);

	rows = routine->is_procedure ? run_procedure(&statement) : statement_run(&statement);
	return routine->returns_set && !routine->returns_void ? array_of(rows) : first_of(rows);
}
