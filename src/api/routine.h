/*
 * routine.h
 *	  A function or procedure that takes a request's members as named arguments.
 */
#ifndef IDEM_ROUTINE_H
#define IDEM_ROUTINE_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

typedef struct Routine
{
	Oid oid;
	const char *name; /* quoted, with its schema */
	bool is_procedure;
	bool is_variadic;
	bool returns_void;
	bool returns_set;
	int required_count; /* the leading inputs, which have no default */
	int input_count;
	Oid *input_types;
	const char **input_names; /* "" for an argument without a name */
	int output_count;
	List *output_names; /* of the arguments that CALL lists although they are no inputs */
} Routine;

extern Routine *routine_read(Oid oid);
extern const char *routine_misfit(const Routine *routine, Jsonb *request);
extern NullableDatum routine_call(const Routine *routine, Jsonb *request);

#endif
