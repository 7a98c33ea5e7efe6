/*
 * loop.c
 *	  Refusing keys that a loop's query takes for work in a later transaction.
 *
 * At the first COMMIT or ROLLBACK in a PL/pgSQL loop, the server runs the rest
 * of the loop's query and saves its rows.  Keys that this query takes belong to
 * the ending transaction, and the work that they guard to later ones.  A query
 * that sorts has taken them all by then, so there the commit is refused.  A
 * rollback cannot be refused, but the statement's next commit can.
 */
#include "postgres.h"

#include "access/xact.h"
#include "tcop/pquery.h"

#include "compat.h"
#include "protocol/loop.h"

static char loop_name[NAMEDATALEN];	  /* the cursor of a loop whose query has taken a key, or "" */
static TimestampTz refused_statement; /* the start of one that has ended a transaction in it */

IDEM_NORETURN static void
refuse_loop(void)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot take idempotency keys in the query of a loop that commits or rolls back"),
		errdetail("The keys would commit or roll back apart from their work."),
		errhint("Take each key inside the loop, as in IF idem_once(...) THEN."));
}

static Portal
loop_cursor(void)
{
	return loop_name[0] == '\0' ? NULL : GetPortalByName(loop_name);
}

/* Call this whenever a key is taken that is completed before its work. */
void
loop_note_key(void)
{
	Portal cursor = ActivePortal;

	if (cursor == NULL || cursor->strategy != PORTAL_ONE_SELECT)
		return;

	/* A plain SELECT has a store only from the time that it is saved. */
	if (cursor->holdStore != NULL)
		refuse_loop();
	if (cursor->portalPinned && loop_cursor() == NULL)
		strlcpy(loop_name, cursor->name, sizeof(loop_name));
}

static void
on_transaction(XactEvent event, void *unused)
{
	Portal cursor = loop_cursor();

	loop_name[0] = '\0';
	if (cursor != NULL && cursor->autoHeld)
		refused_statement = GetCurrentStatementStartTimestamp();

	if (event == XACT_EVENT_PRE_COMMIT && refused_statement != 0 &&
		refused_statement == GetCurrentStatementStartTimestamp())
	{
		refused_statement = 0;
		refuse_loop();
	}
}

/* For _PG_init. */
void
loop_watch_transactions(void)
{
	RegisterXactCallback(on_transaction, NULL);
}
