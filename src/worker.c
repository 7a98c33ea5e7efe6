/*
 * worker.c
 *	  One short visit to one database, to purge it.
 *
 * DROP DATABASE and the commands that copy or move a database wait five
 * seconds for other connections to leave, so a visit ends well within that.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "pgstat.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "anchor.h"
#include "counters.h"
#include "keytable.h"
#include "launcher.h"
#include "purge.h"
#include "settings.h"

#define VISIT_LENGTH USECS_PER_SEC

static void
override(const char *name, const char *value)
{
	SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

/* These outrank what the server or the database sets for its users. */
static void
override_settings(void)
{
	static const char *const time_limits[] = {TRANSACTION_TIME_LIMITS};

	for (size_t i = 0; i < lengthof(time_limits); i++)
		override(time_limits[i], "0");
	override("lock_timeout", "1s");
	override("default_transaction_isolation", "read committed");
	override("default_transaction_read_only", "off");
	override("search_path", "");

	/* A purge that a failover loses is simply done again. */
	override("synchronous_commit", "local");
}

/* One batch in one transaction.  A table that is locked waits for the next interval. */
static VisitOutcome
commit_batch(PurgeBatch *batch)
{
	VisitOutcome outcome;
	Relation table;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());

	table = keytable_try_open(RowExclusiveLock);
	if (table == NULL)
		outcome = keytable_exists() ? VISIT_DONE : VISIT_NO_EXTENSION;
	else
	{
		counters_attach();
		purge_batch(table, batch);
		table_close(table, NoLock);
		outcome = batch->reached_end ? VISIT_DONE : VISIT_BACKLOG;
	}

	PopActiveSnapshot();
	CommitTransactionCommand();
	if (table != NULL)
		counters_add_purge(batch->deleted);
	return outcome;
}

void
idem_worker_main(Datum database)
{
	PurgeBatch batch = {.max_keys = setting_purge_batch_size};
	VisitOutcome outcome = VISIT_DONE;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	override_settings();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);

	memcpy(&batch.position, MyBgworkerEntry->bgw_extra, sizeof(batch.position));
	batch.deadline = GetCurrentTimestamp() + VISIT_LENGTH;

	/* Only now is the database's own value of this setting known. */
	if (setting_purge)
	{
		pgstat_report_activity(STATE_RUNNING, "purging expired idempotency keys");
		do
			outcome = commit_batch(&batch);
		while (outcome == VISIT_BACKLOG && GetCurrentTimestamp() < batch.deadline);

		/* Autovacuum goes by these figures. */
		pgstat_report_stat(true);
	}

	anchor_get()->report = (VisitReport){DatumGetObjectId(database), outcome, batch.position};
}
