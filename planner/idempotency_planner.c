/*
 * idempotency_planner.c
 *	  Refusing idem_once and idem_try where a plan could take a key and skip its work.
 *
 * These functions take their key when they are evaluated.  An UPDATE, DELETE,
 * MERGE or locking SELECT evaluates its expressions again after it has waited
 * for a row, and a join may drop a row after its condition was evaluated.  A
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

static bool
calls_function(Node *node, void *function)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid == *(Oid *) function)
		return true;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, calls_function, function,
								 QTW_IGNORE_CTE_SUBQUERIES);
	return expression_tree_walker(node, calls_function, function);
}

/* With its SQL functions inlined.  Without a root, this does not come back here. */
static Node *
simplified(void *expression)
{
	return eval_const_expressions(NULL, expression);
}

static bool
is_semijoin(SubLinkType type)
{
	return type == EXISTS_SUBLINK || type == ANY_SUBLINK || type == ALL_SUBLINK;
}

static void
survey_from_item(Survey *survey, RangeTblEntry *item)
{
	bool has_call = calls_function((Node *) item->subquery, &survey->function) ||
					calls_function((Node *) item->functions, &survey->function) ||
					calls_function((Node *) item->values_lists, &survey->function);

	/* A function that takes nothing from other rows is run once. */
	if (has_call && (item->lateral || item->rtekind != RTE_FUNCTION))
		survey->has_call = true;

	/* Calling the function for each row of one table is no join. */
	if (item->rtekind != RTE_RESULT &&
		!(has_call && (item->lateral || item->rtekind == RTE_FUNCTION)))
		survey->row_sources++;
}

static bool
survey_jointree(Node *node, void *context)
{
	Survey *survey = context;

	if (node == NULL)
		return false;
	if (IsA(node, RangeTblRef))
		survey_from_item(survey, rt_fetch(((RangeTblRef *) node)->rtindex, survey->query->rtable));
	else if ((IsA(node, SubLink) && is_semijoin(((SubLink *) node)->subLinkType)) ||
			 (IsA(node, SubPlan) && is_semijoin(((SubPlan *) node)->subLinkType)))
		survey->row_sources++;
	return expression_tree_walker(node, survey_jointree, survey);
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
	if (!checks_rows_again(query) && survey.row_sources < 2)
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
				"Take the key first, as in WITH fresh AS MATERIALIZED (SELECT WHERE idem_once(...)) UPDATE ... FROM fresh, or in IF idem_once(...) THEN."));
	if (survey.has_call)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot take an idempotency key in the condition of a query that joins"),
			errdetail("The server could take the key of a row that the join then drops."),
			errhint(
				"Join first, as in WITH due AS MATERIALIZED (SELECT ... JOIN ...), fresh AS MATERIALIZED (SELECT * FROM due WHERE idem_once(...)) INSERT ... SELECT ... FROM fresh."));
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
