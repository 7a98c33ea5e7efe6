/*
 * lookup.c
 *	  Telling what became of a key and who has it, without taking it.
 */
#include "postgres.h"

#include "access/subtrans.h"
#include "miscadmin.h"
#include "storage/procarray.h"

#include "lock/keylock.h"
#include "protocol/claims.h"
#include "protocol/durable.h"
#include "protocol/lookup.h"

/* Fills in the answer of idem_lookup and returns the key's state.  Keeps no lock. */
KeyState
look_up_key(const IdemKey *key, IdemResult *result)
{
	/* Asked first: a claim turns into a row, and the other order could miss both. */
	bool claimed = claim_find(key) != NULL || key_lock_holder(key) != 0;
	const char *outcome = "in_progress";
	Probe probe;
	KeyState state;

	probe_open(&probe, key, AccessShareLock);
	state = state_of(&probe);
	if (state == KEY_COMPLETED)
		outcome = "completed";
	else if ((is_free(state) || is_left(state)) && claimed)
		state = KEY_CLAIMED;
	else if (is_left(state))
		outcome = state == KEY_ABANDONED ? "abandoned" : "interrupted";
	else if (state == KEY_ABSENT)
		outcome = "absent";

	*result = probe_is_stored(&probe) ? result_from_row(outcome, &probe.row) : result_bare(outcome);
	probe_close(&probe);
	if (state == KEY_COMPLETED || state == KEY_INTERRUPTED)
		wait_until_durable(&probe, NEVER);
	return state;
}

/*
 * Whether an open transaction has claimed the key, or has written or deleted
 * its row.  If so, *pid is its backend, or 0 if it has none here.  Keeps no lock.
 */
bool
find_key_holder(const IdemKey *key, int *pid)
{
	for (;;)
	{
		Probe probe;
		TransactionId xid;
		bool written_here;

		/* In the same order as look_up_key. */
		*pid = claim_find(key) != NULL ? MyProcPid : key_lock_holder(key);
		probe_open(&probe, key, AccessShareLock);
		xid = probe_blocker(&probe);
		written_here = probe.found && probe.row.written_here;
		probe_discard(&probe);

		if (*pid == 0 && written_here)
			*pid = MyProcPid;
		if (*pid != 0 || !TransactionIdIsValid(xid))
			return *pid != 0;

		/* No backend has the transaction if it is prepared, or if it has just ended. */
		*pid = BackendXidGetPid(SubTransGetTopmostTransaction(xid));
		if (*pid != 0 || TransactionIdIsInProgress(xid))
			return true;
		CHECK_FOR_INTERRUPTS();
	}
}
