/*
 * owner.c
 *	  Telling whether the caller owns a key, and holding its lease still.
 *
 * The owner is the transaction with an open claim, or else whoever shows the
 * stored lease's token, or the transaction that took that lease.  A lease is
 * checked against the newest row under the key's lock, whatever the caller's
 * snapshot, and that is what fences a former owner.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "lock/keylock.h"
#include "lock/wait.h"
#include "protocol/owner.h"
#include "storage/fingerprint.h"
#include "storage/store.h"

/* Raises ID003. */
void
report_not_owner(const IdemKey *key, const pg_uuid_t *token)
{
	ereport(
		ERROR, errcode(ERRCODE_IDEM_NOT_OWNER),
		errmsg("idempotency key is not owned by the caller"), errdetail_key(key),
		token != NULL
			? errhint(
				  "The token is wrong, or the key has been finished, released, taken over or deleted. idem_lookup tells what became of it.")
			: errhint(
				  "Go on only if idem_begin answered \"new\", and finish once, with the same scope, in the same transaction. After a commit, a leased key needs its token."));
}

/*
 * This transaction's claim on the key, if the caller acts on it.
 *
 * Only a lease has a token.  So a caller that shows one speaks for a lease,
 * even if this transaction has since taken that lease over with a claim.  It
 * must be fenced like any former owner, and not be given the claim.
 */
Claim *
own_claim(const IdemKey *key, const pg_uuid_t *token)
{
	return token == NULL ? claim_find(key) : NULL;
}

/* Raises 22023 if the caller acts on a claim.  The action is a verb that needs a lease. */
void
refuse_own_claim(const IdemKey *key, const pg_uuid_t *token, const char *action)
{
	if (own_claim(key, token) != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot %s a key that was begun without a lease", action),
				errdetail_key(key), errhint("Pass the argument lease to idem_begin."));
}

static bool
holds_lease(const KeyRow *row, const Digest *token_hash)
{
	if (token_hash == NULL)
		return row->lease.taken_here;
	return row->lease.has_token && digest_equal(&row->lease.token_hash, token_hash);
}

/* Whether the caller holds the lease, or will if the open transactions end its way. */
static bool
may_hold_lease(const Probe *probe, const Digest *token_hash)
{
	return (probe->found && holds_lease(&probe->row, token_hash)) ||
		   (TransactionIdIsValid(probe->writer) && holds_lease(&probe->pending, token_hash));
}

/*
 * If the caller holds the key's lease, returns true with the key locked and
 * the probe open on its row.  A stranger neither waits nor locks.  The caller
 * goes on to write_and_unlock or unlock_lease.
 */
bool
lock_own_lease(const IdemKey *key, const pg_uuid_t *token, Probe *probe)
{
	Digest digest;
	const Digest *token_hash = NULL;
	bool locked = false;

	if (claim_find(key) != NULL)
		return false;
	if (token != NULL)
	{
		digest = fingerprint_token(token);
		token_hash = &digest;
	}

	for (;;)
	{
		TransactionId blocker;
		bool may_hold;

		CHECK_FOR_INTERRUPTS();
		probe_open(probe, key, RowExclusiveLock);
		may_hold = may_hold_lease(probe, token_hash);
		blocker = probe_blocker(probe);
		if (may_hold && locked && !TransactionIdIsValid(blocker))
			return true;

		probe_discard(probe);
		if (locked)
			key_unlock(key, CurTransactionResourceOwner);
		locked = false;

		if (!may_hold)
			return false;
		if (TransactionIdIsValid(blocker))
			wait_for_transaction(blocker, NEVER);
		else
			locked = key_lock_until(key, NEVER);
	}
}

/*
 * Gives back the lock and the probe of lock_own_lease, and returns "done".
 * False means that store.c could not get the row.  This then waits for whoever
 * has it, and the lease must be checked anew.
 */
bool
unlock_lease(const IdemKey *key, Probe *probe, bool done)
{
	key_unlock(key, CurTransactionResourceOwner);
	if (done)
		probe_close_keeping_locks(probe);
	else
		probe_discard_and_wait(probe, NEVER);
	return done;
}

/* Waiters sleep until the lease's end, so a renewal need not wake them. */
static bool
shortens_lease(const KeyRow *old_row, const KeyRow *new_row)
{
	return new_row->finished || new_row->lease.expires_at < old_row->lease.expires_at;
}

/* Writes the row after lock_own_lease, and ends as unlock_lease does. */
bool
write_and_unlock(const IdemKey *key, Probe *probe, const KeyRow *row)
{
	bool shortens = shortens_lease(&probe->row, row);

	Assert(probe->found && !TransactionIdIsValid(probe_blocker(probe)));
	if (!unlock_lease(key, probe, store_replace(probe, key, row)))
		return false;
	if (shortens)
		key_wake_watchers(key);
	return true;
}
