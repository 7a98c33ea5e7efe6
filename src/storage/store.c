/*
 * store.c
 *	  Writing and deleting keys, through the access methods.
 *
 * Whoever writes a key holds its lock; a deleter need not.  Nothing here waits
 * for a row, so that the caller can wait without the key's lock.
 *
 * A delete that may not wait gives up at any row lock, even this transaction's
 * own, and only then do we lock the row.  heap_update has no such mode, so an
 * update locks the row first.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "utils/snapmgr.h"

#include "lock/keylock.h"
#include "lock/rowlock.h"
#include "lock/writestamp.h"
#include "storage/indexes.h"
#include "storage/store.h"
#include "storage/triggers.h"

static void
complete_write(Relation table, const IdemKey *key, ItemPointer old_row, TupleTableSlot *new_row,
			   TU_UpdateIndexes which)
{
	indexes_add_row(table, new_row, which);
	write_stamp_advance(key);

	/* The same statement may change this row again. */
	CommandCounterIncrement();
	triggers_fire(table, old_row, new_row);
}

/*
 * Stores a key that has no row.  Needs the key's lock and RowExclusiveLock on
 * the table.  Were the key stored after all, the primary key would raise an
 * error.
 */
void
store_insert(Relation table, const IdemKey *key, const KeyRow *row)
{
	TupleTableSlot *slot = row_form(table, key, row);

	Assert(key_is_locked_here(key));
	table_tuple_insert(table, slot, GetCurrentCommandId(true), 0, NULL);
	complete_write(table, key, NULL, slot, TU_All);
	ExecDropSingleTupleTableSlot(slot);
}

/*
 * Deletes a row version.  Needs RowExclusiveLock on the table.  Returns false
 * if the row is gone or another has it, and sets *holder as row_try_lock does.
 */
bool
store_delete(Relation table, ItemPointerData tid, TransactionId *holder)
{
	TM_FailureData failure;

	CheckCmdReplicaIdentity(table, CMD_DELETE);
	if (table_tuple_delete(table, &tid, GetCurrentCommandId(true), InvalidSnapshot, InvalidSnapshot,
						   false, &failure, false) != TM_Ok)
	{
		if (!row_try_lock(table, tid, holder))
			return false;
		simple_table_tuple_delete(table, &tid, InvalidSnapshot);
	}
	triggers_fire(table, &tid, NULL);
	return true;
}

/* Locks the row that the probe found until the transaction ends.  Fails as store_update does. */
bool
store_lock(Probe *probe)
{
	/* No other can have a row that we wrote. */
	return probe->row.written_here || row_try_lock(probe->table, probe->tid, &probe->holder);
}

/*
 * Rewrites the row that the probe found.  Needs the key's lock, and leaves the
 * probe open.  Returns false if the row is gone or another has it; the caller
 * then unlocks the key and calls probe_discard_and_wait.
 */
bool
store_update(Probe *probe, const IdemKey *key, const KeyRow *row)
{
	ItemPointerData tid = probe->tid;
	TupleTableSlot *slot;
	TU_UpdateIndexes which;

	Assert(key_is_locked_here(key));
	Assert(probe->found && probe->mode == RowExclusiveLock);

	CheckCmdReplicaIdentity(probe->table, CMD_UPDATE);

	if (!store_lock(probe))
		return false;

	slot = row_form(probe->table, key, row);
	simple_table_tuple_update(probe->table, &tid, slot, InvalidSnapshot, &which);
	complete_write(probe->table, key, &tid, slot, which);
	ExecDropSingleTupleTableSlot(slot);
	return true;
}

/* As store_update, but the probe may have found nothing, or a row that has an expiry. */
bool
store_replace(Probe *probe, const IdemKey *key, const KeyRow *row)
{
	if (probe->found && probe->row.expires_at == NEVER)
		return store_update(probe, key, row);

	/* A logical subscriber may have purged this row, and would then skip an update. */
	if (probe->found && !store_delete(probe->table, probe->tid, &probe->holder))
		return false;
	store_insert(probe->table, key, row);
	return true;
}
