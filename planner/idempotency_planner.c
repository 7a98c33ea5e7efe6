/*
 * idempotency_planner.c
 *	  Refusing idem_once and idem_try where a plan could take a key and skip its work.
 *
 * These functions take their key when they are evaluated.  An UPDATE, DELETE,
 * MERGE or locking SELECT evaluates its expressions again after it has waited
 * for a row, and a join may drop a row after its condition was evaluated, or
 * reuse the answer of a lateral call for another row with the same key.  A
 * CTE with a volatile function is run once and on its own, so it is judged on
 * its own too.
 *
 * This is a library of its own, because a session that loaded an earlier
 * release's library must still be able to plan the calls after an update.
 */
#include "postgres.h"

#include "fmgr.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

#include "compat.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(idempotency_planner_support);

/* What the FROM clause and the conditions of one query level have. */
typedef struct Survey
{
	const Query *query;
	Oid function;
	int row_sources;
	bool has_call;
} Survey;

/* With its SQL functions inlined.  Without a root, this does not come back here. */
static Node *
simplified(void *expression)
{
	return eval_const_expressions(NULL, expression);
}

/* A scalar subquery that takes nothing from the row is run once, as a CTE is. */
static bool
runs_once(const SubLink *subquery)
{
	return subquery->subLinkType == EXPR_SUBLINK && !contain_vars_of_level(subquery->subselect, 1);
}

static bool
is_call(Node *node, Oid function)
{
	return IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid == function;
}

static bool
/* NOLINTNEXTLINE(misc-no-recursion): the server's walkers check the depth of the stack */
calls_function(Node *node, void *function)
{
	if (node == NULL || (IsA(node, SubLink) && runs_once((SubLink *) node)))
		return false;
	if (IsA(node, Query))
	{
		Query *query = (Query *) node;
		List *expressions = list_make3(query->jointree, query->targetList, query->havingQual);

		return calls_function(simplified(expressions), function) ||
			   range_table_walker(query->rtable, calls_function, function, QTW_IGNORE_JOINALIASES);
	}
	return is_call(node, *(Oid *) function) ||
		   expression_tree_walker(node, calls_function, function);
}

static void
survey_from_item(Survey *survey, RangeTblEntry *item)
{
	List *parts = list_make3(item->subquery, item->functions, item->values_lists);
	bool has_call = calls_function(simplified(parts), &survey->function);

	/* A function that takes nothing from other rows is run once. */
	if (item->rtekind == RTE_RESULT ||
		(has_call && item->rtekind == RTE_FUNCTION && !item->lateral))
		return;
	survey->has_call = survey->has_call || has_call;
	survey->row_sources++;
}

static bool
survey_jointree(Node *node, void *context)
{
	Survey *survey = context;

	/* A subquery among the call's arguments drops no row. */
	if (node == NULL || is_call(node, survey->function))
		return false;
	if (IsA(node, RangeTblRef))
		survey_from_item(survey, rt_fetch(((RangeTblRef *) node)->rtindex, survey->query->rtable));
	else if ((IsA(node, SubLink) && !runs_once((SubLink *) node)) || IsA(node, SubPlan))
		survey->row_sources++;
	return expression_tree_walker(node, survey_jointree, survey);
}

/* Whether some of the rows that have passed the condition may be left out of the result. */
static bool
drops_rows_later(const Query *query)
{
	return (query->groupClause != NIL && query->havingQual != NULL) || query->hasDistinctOn ||
		   query->limitOffset != NULL || (query->limitCount != NULL && query->sortClause != NIL);
}

static bool
checks_rows_again(const Query *query)
{
	return query->commandType == CMD_UPDATE || query->commandType == CMD_DELETE ||
		   query->commandType == CMD_MERGE || query->rowMarks != NIL;
}

static void
check_query(const Query *query, Oid function)
{
	Survey survey = {.query = query, .function = function};

	survey_jointree((Node *) query->jointree, &survey);
	if (!checks_rows_again(query) && survey.row_sources < 2 && !drops_rows_later(query))
		return;

	survey.has_call = survey.has_call || calls_function(simplified(query->jointree), &function);
	if (checks_rows_again(query) &&
		(survey.has_call || calls_function(simplified(query->targetList), &function) ||
		 calls_function(simplified(query->mergeActionList), &function)))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot take an idempotency key for the rows of an UPDATE, DELETE, MERGE or locking SELECT"),
			errdetail(
				"After waiting for a row, the server would call the function again, find the key taken, and skip the work."),
			errhint(
				"Take the key first, as in WITH fresh AS MATERIALIZED (SELECT WHERE idem_once(...)) UPDATE ... FROM fresh, or in IF idem_once(...) THEN. With a key for each row, choose and lock the rows in a CTE before that."));
	if (survey.has_call)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			survey.row_sources < 2
				? errmsg(
					  "cannot take an idempotency key before HAVING, DISTINCT ON, OFFSET or LIMIT")
				: errmsg("cannot take an idempotency key in the condition of a query that joins"),
			errdetail(
				"The server could take the key of a row and then drop the row, or use one answer for two rows."),
			errhint(
				"Choose the rows first, and neither join nor filter them after their keys are taken, as in WITH due AS MATERIALIZED (SELECT ... JOIN ...), fresh AS MATERIALIZED (SELECT * FROM due WHERE idem_once(...)) INSERT ... SELECT ... FROM fresh."));
}

/* The planner calls this for each call of the two functions, when it has flattened the query. */
PGDLLEXPORT Datum
idempotency_planner_support(PG_FUNCTION_ARGS)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	if (IsA(request, SupportRequestSimplify))
	{
		SupportRequestSimplify *call = (SupportRequestSimplify *) request;

		for (PlannerInfo *level = call->root; level != NULL && level->parse != NULL;
			 level = level->parent_root)
			check_query(level->parse, call->fcall->funcid);
	}
	PG_RETURN_POINTER(NULL);
}
