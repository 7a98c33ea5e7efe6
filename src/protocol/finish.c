/*
 * finish.c
 *	  What the owner of a key can do with it: finish, checkpoint, extend, release.
 */
#include "postgres.h"

#include "access/table.h"

#include "protocol/finish.h"
#include "protocol/owner.h"
#include "storage/store.h"

/*
 * Stores a claimed key as completed.  The claim's lock has kept other writers
 * away, but a purge or an operator may have deleted the row that it was to
 * replace.
 */
static KeyRow
store_claimed(const IdemKey *key, const Claim *claim, const Response *response)
{
	Relation table;
	KeyRow row;

	while (claim->replaces_row)
	{
		Probe probe;

		probe_open(&probe, key, RowExclusiveLock);
		if (!claim_replaces(claim, &probe))
		{
			probe_discard(&probe);
			break;
		}

		row = row_finished(&claim->terms, response, probe.now);
		if (store_replace(&probe, key, &row))
		{
			probe_close_keeping_locks(&probe);
			return row;
		}
		probe_discard_and_wait(&probe, NEVER);
	}

	table = keytable_open(RowExclusiveLock);
	row = row_finished(&claim->terms, response, GetCurrentTimestamp());
	store_insert(table, key, &row);
	table_close(table, NoLock);
	return row;
}

/*
 * Stores the response, or raises ID003 if the caller is not the owner.  The
 * token may be NULL.  Ends the claim or the lease; from here the uncommitted
 * row keeps others out.
 */
IdemResult
finish_key(const IdemKey *key, const pg_uuid_t *token, const Response *response)
{
	Claim *claim = own_claim(key, token);
	Probe probe;
	KeyRow row;

	if (claim != NULL)
	{
		row = store_claimed(key, claim, response);
		claim_end(claim);
		return result_from_row("new", &row);
	}

	while (lock_own_lease(key, token, &probe))
	{
		row = row_finished(&probe.row.terms, response, probe.now);
		if (write_and_unlock(key, &probe, &row))
			return result_from_row("new", &row);
	}
	report_not_owner(key, token);
}

/*
 * Rewrites the caller's lease and returns its end, or raises ID003.  A NULL
 * checkpoint or a lease of 0 leaves that part alone.  Does not keep the key's
 * lock.
 */
TimestampTz
checkpoint_key(const IdemKey *key, const pg_uuid_t *token, NullableDatum checkpoint, Duration lease)
{
	Probe probe;

	refuse_own_claim(key, token, "checkpoint");
	while (lock_own_lease(key, token, &probe))
	{
		KeyRow row = probe.row;

		if (!checkpoint.isnull)
			row.lease.checkpoint = checkpoint;
		if (lease > 0)
			row.lease.expires_at = time_after(probe.now, lease);
		if (write_and_unlock(key, &probe, &row))
			return row.lease.expires_at;
	}
	report_not_owner(key, token);
}

/* Raises the ttl of the caller's lease and returns the one in force, or raises ID003. */
Duration
extend_key(const IdemKey *key, const pg_uuid_t *token, Duration ttl)
{
	Probe probe;

	refuse_own_claim(key, token, "extend");
	while (lock_own_lease(key, token, &probe))
	{
		KeyRow row = probe.row;

		row.terms.ttl = Max(row.terms.ttl, ttl);
		row.terms.extended = true;
		if (write_and_unlock(key, &probe, &row))
			return row.terms.ttl;
	}
	report_not_owner(key, token);
}

/* Ends the caller's claim or lease with no response.  Returns false if it has neither. */
bool
release_key(const IdemKey *key, const pg_uuid_t *token)
{
	Claim *claim = own_claim(key, token);
	Probe probe;

	if (claim != NULL)
	{
		claim_end(claim);
		return true;
	}

	while (lock_own_lease(key, token, &probe))
	{
		KeyRow row = probe.row;

		row.lease.expires_at = Min(row.lease.expires_at, probe.now);
		row.lease.has_token = false;
		row.lease.taken_here = false;

		if (!lease_records_work(&row.lease))
			row.expires_at = terms_expiry(&row.terms, probe.now);
		if (write_and_unlock(key, &probe, &row))
			return true;
	}
	return false;
}
