/*
 * statement.c
 *	  Running the caller's work, and gathering its result as jsonb.
 *
 * Everything here runs with the caller's rights and search_path.
 *
 * Callers build their statement from the catalogs on every call.  A plan is
 * found by that text and by the OIDs behind it, so it never stands for another
 * object, and the server's plan cache follows every change to the same one.
 * It serves one role, because the parser and the planner check rights too.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "api/statement.h"

#define MAX_KEPT_PLANS 64

typedef struct KeptPlan
{
	dlist_node node;
	SPIPlanPtr plan;
	Oid subject;
	Oid role;
	char sql[FLEXIBLE_ARRAY_MEMBER];
} KeptPlan;

static dlist_head kept_plans; /* the last used comes first */
static int kept_count;
static int depth; /* of running statements, since a trigger or a handler may come here again */

static bool
is_plan_of(const KeptPlan *kept, const Statement *statement)
{
	bool matches = kept->subject == statement->subject && kept->role == GetUserId() &&
				   strcmp(kept->sql, statement->sql) == 0;

	for (int i = 0; matches && i < statement->parameter_count; i++)
		matches = SPI_getargtypeid(kept->plan, i) == statement->types[i];
	return matches;
}

static void
keep_plan(SPIPlanPtr plan, const Statement *statement)
{
	Size size = strlen(statement->sql) + 1;
	KeptPlan *kept = MemoryContextAlloc(CacheMemoryContext, offsetof(KeptPlan, sql) + size);

	SPI_keepplan(plan);
	kept->plan = plan;
	kept->subject = statement->subject;
	kept->role = GetUserId();
	memcpy(kept->sql, statement->sql, size);
	dlist_push_head(&kept_plans, &kept->node);
	kept_count++;
}

static void
drop_oldest_plan(void)
{
	KeptPlan *oldest = dlist_tail_element(KeptPlan, node, &kept_plans);

	dlist_delete(&oldest->node);
	kept_count--;
	SPI_freeplan(oldest->plan);
	pfree(oldest);
}

static SPIPlanPtr
find_plan(const Statement *statement)
{
	dlist_iter iter;
	SPIPlanPtr plan;

	dlist_foreach(iter, &kept_plans)
	{
		KeptPlan *kept = dlist_container(KeptPlan, node, iter.cur);

		if (is_plan_of(kept, statement))
		{
			dlist_move_head(&kept_plans, &kept->node);
			return kept->plan;
		}
	}

	plan = SPI_prepare(statement->sql, statement->parameter_count, statement->types);
	if (plan == NULL)
		elog(ERROR, "SPI_prepare failed: %s", SPI_result_code_string(SPI_result));

	/* Inside another statement, the oldest plan might be running. */
	if (kept_count == MAX_KEPT_PLANS && depth == 1)
		drop_oldest_plan();
	if (kept_count < MAX_KEPT_PLANS)
		keep_plan(plan, statement);
	return plan;
}

static void
execute(const Statement *statement)
{
	depth++;
	PG_TRY();
	{
		int status =
			SPI_execute_plan(find_plan(statement), statement->values, statement->nulls, false, 0);

		if (status < 0)
			elog(ERROR, "SPI_execute_plan failed: %s", SPI_result_code_string(status));
	}
	PG_FINALLY();
	{
		depth--;
	}
	PG_END_TRY();
}

/* A row of one column stands for that column's value. */
static Jsonb *
row_as_jsonb(HeapTuple row, TupleDesc layout)
{
	Oid type = RECORDOID;
	NullableDatum json = {0};

	if (layout->natts == 1)
	{
		type = TupleDescAttr(layout, 0)->atttypid;
		json.value = heap_getattr(row, 1, layout, &json.isnull);
	}
	else
		json.value = heap_copy_tuple_as_datum(row, BlessTupleDesc(layout));

	if (json.isnull || type == VOIDOID)
		return NULL;
	if (type != JSONBOID)
		json = call_function(F_TO_JSONB, JSONBOID,
							 list_make1(makeConst(type, -1, InvalidOid, get_typlen(type),
												  json.value, false, get_typbyval(type))));
	return DatumGetJsonbPCopy(json.value);
}

/* Returns a Jsonb for each row of the result, or a null pointer for NULL. */
List *
statement_run(const Statement *statement)
{
	MemoryContext caller_memory = CurrentMemoryContext;
	List *rows = NIL;
	SPITupleTable *result;

	if (SPI_connect() != SPI_OK_CONNECT)
		elog(ERROR, "SPI_connect failed");
	execute(statement);
	result = SPI_tuptable;

	MemoryContextSwitchTo(caller_memory);
	for (uint64 i = 0; result != NULL && i < result->numvals; i++)
	{
		CHECK_FOR_INTERRUPTS();
		rows = lappend(rows, row_as_jsonb(result->vals[i], result->tupdesc));
	}
	SPI_finish();
	return rows;
}

/*
 * Calls a function whose result has a variable length, with a list of Consts.
 * The call goes through the executor, so that polymorphic arguments, STRICT,
 * hooks and function statistics work as in any other.
 */
NullableDatum
call_function(Oid function, Oid result_type, List *arguments)
{
	EState *executor = CreateExecutorState();
	MemoryContext caller_memory = MemoryContextSwitchTo(executor->es_query_cxt);
	FuncExpr *call = makeFuncExpr(function, result_type, arguments, InvalidOid, InvalidOid,
								  COERCE_EXPLICIT_CALL);
	NullableDatum result;

	result.value = ExecEvalExprSwitchContext(ExecInitExpr((Expr *) call, NULL),
											 GetPerTupleExprContext(executor), &result.isnull);

	MemoryContextSwitchTo(caller_memory);
	if (!result.isnull)
		result.value = datumCopy(result.value, false, -1);
	FreeExecutorState(executor);
	return result;
}
