/*
 * spend.c
 *	  Spending a lease with a transaction's writes, or forgetting it for lack of any.
 *
 * A spend has the key's row until its transaction ends.  A takeover and a
 * forget both need that row, so each of them either fences the spend or learns
 * whether it committed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/syscache.h"

#include "lock/keylock.h"
#include "protocol/owner.h"
#include "protocol/spend.h"
#include "storage/store.h"

static bool
is_temporary(Oid relation)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
	bool temporary;

	if (!HeapTupleIsValid(tuple))
		return false;
	temporary = ((Form_pg_class) GETSTRUCT(tuple))->relpersistence == RELPERSISTENCE_TEMP;
	ReleaseSysCache(tuple);
	return temporary;
}

/* Whether this transaction has locked a lasting relation as only a writer needs to. */
static bool
holds_write_lock(void)
{
	const LOCKMASK reading = LOCKBIT_ON(AccessShareLock) | LOCKBIT_ON(RowShareLock);
	const LockData *locks = GetLockStatusData();

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];

		if (lock->pid == MyProcPid && lock->locktag.locktag_type == LOCKTAG_RELATION &&
			(lock->holdMask & ~reading) != 0 && !is_temporary(lock->locktag.locktag_field2))
			return true;
	}
	return false;
}

/*
 * Whether a commit now could make work last.  A read-only transaction gets an
 * id for a temporary table, but it may also have written before it became
 * read-only.
 */
bool
transaction_has_written(void)
{
	return TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
		   (!XactReadOnly || holds_write_lock());
}

/* Marks the caller's lease as spent, or raises ID003.  Does not keep the key's lock. */
void
spend_lease(const IdemKey *key, const pg_uuid_t *token)
{
	Probe probe;

	refuse_own_claim(key, token, "spend");
	while (lock_own_lease(key, token, &probe))
	{
		KeyRow row = probe.row;

		row.lease.spent = true;

		/* A row that is spent already is only locked, to keep a recovery out until the commit. */
		if (probe.row.lease.spent ? unlock_lease(key, &probe, store_lock(&probe))
								  : write_and_unlock(key, &probe, &row))
			return;
	}
	report_not_owner(key, token);
}

/* Deletes the caller's lease.  Returns false if it has none, or if that records work. */
bool
forget_lease(const IdemKey *key, const pg_uuid_t *token)
{
	Probe probe;

	refuse_own_claim(key, token, "forget");
	while (lock_own_lease(key, token, &probe))
	{
		if (lease_records_work(&probe.row.lease))
		{
			key_unlock(key, CurTransactionResourceOwner);
			probe_close(&probe);
			break;
		}
		if (unlock_lease(key, &probe, store_delete(probe.table, probe.tid, &probe.holder)))
		{
			/* The same statement may begin the key again. */
			CommandCounterIncrement();
			key_wake_watchers(key);
			return true;
		}
	}
	return false;
}
