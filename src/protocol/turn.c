/*
 * turn.c
 *	  Getting a request its turn at a key.
 *
 * Only a request that finds its key free takes the key's lock, and "free"
 * counts only once it is confirmed under that lock.  Every other state follows
 * from the rows alone.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "lock/keylock.h"
#include "lock/wait.h"
#include "lock/writestamp.h"
#include "protocol/claims.h"
#include "protocol/turn.h"
#include "shmem/counters.h"
#include "storage/fingerprint.h"

/* A DELETE, or a session of version 0.1.0, ends a lease without waking its watchers. */
#define LEASE_RECHECK_INTERVAL USECS_PER_SEC

IDEM_NORETURN static void
report_already_begun(const IdemKey *key, bool leased)
{
	ereport(
		ERROR, errcode(ERRCODE_IDEM_ALREADY_BEGUN),
		errmsg("idempotency key is already begun in this transaction"), errdetail_key(key),
		leased
			? errhint(
				  "This transaction took the key's lease. Commit it before the key is begun again; a test that runs in one transaction never does. SELECT (idem_begin(...)).* also begins the key again, once for each field.")
			: errhint(
				  "SELECT (idem_begin(...)).* calls the function once for each field. Write SELECT * FROM idem_begin(...) instead."));
}

/* The key's state for this request.  Raises ID001 and ID005. */
static KeyState
state_for(const Request *request, const Probe *probe)
{
	if (!probe_is_stored(probe))
		return state_of(probe);
	if (probe->row.lease.taken_here)
		report_already_begun(&request->key, true);
	if (fingerprints_match(&probe->row.terms.fingerprint, &request->fingerprint))
		return state_of(probe);

	counters_add(COUNTER_MISMATCHED, 1);
	if (!request->accepts_mismatch)
		ereport(ERROR, errcode(ERRCODE_IDEM_REQUEST_MISMATCH),
				errmsg("idempotency key was used with another request"),
				errdetail_key_used_at(&request->key, probe->row.terms.created_at),
				errhint("A retry must repeat its request. A new request needs a new key."));
	return KEY_MISMATCHED;
}

/*
 * Opens the probe and returns the key's state.  "locked" says whether the
 * caller has the key's lock already.  On return it has the lock exactly if the
 * key is free.
 */
static KeyState
probe_and_lock_if_free(const Request *request, Probe *probe, bool locked)
{
	const IdemKey *key = &request->key;
	uint32 stamp = write_stamp_read(key);
	KeyState state;

	probe_open(probe, key, RowExclusiveLock);
	state = state_for(request, probe);

	if (is_free(state) && !locked)
	{
		if (!key_try_lock(key))
			return KEY_CLAIMED;
		locked = true;

		/* The stamp is trusted only for an insert, which the primary key checks again. */
		if (probe->found || write_stamp_moved(key, stamp))
		{
			probe_again(probe, key);
			state = state_for(request, probe);
		}
	}

	if (!is_free(state) && locked)
		key_unlock(key, CurTransactionResourceOwner);
	Assert(!is_free(state) || key_is_locked_here(key));
	return state;
}

/*
 * Returns the key's state once it is free, completed, interrupted or
 * mismatched, or patience has run out.  The probe is then open, and the caller
 * has the key's lock exactly if the key is free.  Raises ID001 and ID005.
 */
KeyState
wait_for_turn(const Request *request, Probe *probe, Patience patience)
{
	bool locked = false;
	bool watching = false;
	KeyState state;

	if (claim_find(&request->key) != NULL)
		report_already_begun(&request->key, false);

	for (;;)
	{
		TransactionId blocker;

		state = probe_and_lock_if_free(request, probe, locked);
		if (is_free(state) || state == KEY_COMPLETED || state == KEY_INTERRUPTED ||
			state == KEY_MISMATCHED || probe->now >= patience.deadline ||
			(state == KEY_LEASED && !patience.for_leases))
			break;

		blocker = probe_blocker(probe);
		probe_discard(probe);
		locked = false;
		if (state == KEY_CLAIMED)
			locked = key_lock_until(&request->key, patience.deadline);
		else if (state == KEY_BEING_WRITTEN)
			wait_for_transaction(blocker, patience.deadline);
		else if (watching)
			wait_for_time(Min(Min(patience.deadline, probe->row.lease.expires_at),
							  probe->now + LEASE_RECHECK_INTERVAL));
		else
		{
			/* The lease may have ended before the watch began, so probe again before sleeping. */
			key_watch(&request->key);
			watching = true;
		}
		CHECK_FOR_INTERRUPTS();
	}

	if (watching)
		key_unwatch(&request->key);
	return state;
}
