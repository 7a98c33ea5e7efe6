/*
 * statement.h
 *	  Running the caller's work, and gathering its result as jsonb.
 */
#ifndef IDEM_STATEMENT_H
#define IDEM_STATEMENT_H

#include "nodes/pg_list.h"

typedef struct Statement
{
	const char *sql;
	Oid subject; /* the table or the routine that it names */
	int parameter_count;
	Oid *types;
	Datum *values;
	const char *nulls; /* as for SPI_execute_plan */
} Statement;

extern List *statement_run(const Statement *statement);
extern NullableDatum call_function(Oid function, Oid result_type, List *arguments);

#endif
