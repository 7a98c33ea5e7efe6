/*
 * begin.c
 *	  Giving a free key to a request, or answering that it replays or must wait.
 *
 * docs/protocol.md tells the protocol.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgroids.h"

#include "lock/keylock.h"
#include "protocol/begin.h"
#include "protocol/claims.h"
#include "protocol/durable.h"
#include "protocol/lookup.h"
#include "protocol/loop.h"
#include "shmem/counters.h"
#include "storage/citus.h"
#include "storage/fingerprint.h"
#include "storage/store.h"

/* Such a request may have run under a key that is gone now, or will outlive its key. */
static void
refuse_if_untimely(const Request *request, TimestampTz now)
{
	bool too_old;

	if (request->issued_at == NEVER)
		return;

	too_old = time_after(request->issued_at, request->ttl) <= now;
	if (too_old || time_after(now, request->ttl) <= request->issued_at)
		ereport(ERROR, errcode(ERRCODE_IDEM_ISSUED_OUT_OF_RANGE),
				too_old ? errmsg("request is too old to tell whether it has run")
						: errmsg("request is dated too far ahead"),
				errdetail_key(&request->key),
				errhint("The argument issued_at must lie less than ttl from the server's clock."));
}

/* The terms on which a free key goes to this request. */
static Terms
terms_for(const Request *request, const Probe *probe, KeyState state)
{
	Terms terms = {.fingerprint = request->fingerprint,
				   .attempt = 1,
				   .created_at = NEVER,
				   .ttl = request->ttl,
				   .keep_until = request->issued_at == NEVER
									 ? LONG_AGO
									 : time_after(request->issued_at, request->ttl)};

	Assert(state == KEY_ABSENT || is_left(state));
	if (is_left(state))
	{
		const Terms *earlier = &probe->row.terms;

		terms.attempt = earlier->attempt + (earlier->attempt < PG_INT32_MAX ? 1 : 0);
		terms.created_at = earlier->created_at;
		terms.keep_until = Max(terms.keep_until, earlier->keep_until);
		terms.extended = earlier->extended;
		if (earlier->extended)
			terms.ttl = Max(terms.ttl, earlier->ttl);
	}
	else
		refuse_if_untimely(request, probe->now);
	return terms;
}

static void
note_key_taken(const Probe *probe, KeyState state)
{
	citus_note_key();
	counters_add(COUNTER_NEW, 1);
	if (probe->found)
		counters_add(is_left(state) ? COUNTER_TAKEN_OVER : COUNTER_EXPIRED_REUSED, 1);
}

/* Stores the row of a free key and gives its lock back.  False if the key must be probed anew. */
static bool
store_and_unlock(const Request *request, Probe *probe, KeyState state, const KeyRow *row)
{
	bool stored = store_replace(probe, &request->key, row);

	key_unlock(&request->key, CurTransactionResourceOwner);
	if (stored)
		note_key_taken(probe, state);
	return stored;
}

static bool
take_lease(const Request *request, Probe *probe, KeyState state, IdemResult *result)
{
	Datum token = OidFunctionCall0(F_GEN_RANDOM_UUID);
	KeyRow row = {.terms = terms_for(request, probe, state),
				  .expires_at = NEVER,
				  .lease = {.expires_at = time_after(probe->now, request->lease),
							.has_token = true,
							.taken_here = true,
							.spent = state == KEY_INTERRUPTED,
							.token_hash = fingerprint_token(DatumGetUUIDP(token)),
							.checkpoint = is_left(state) ? probe->row.lease.checkpoint : SQL_NULL}};

	if (state == KEY_ABSENT)
		row.terms.created_at = probe->now;
	*result = result_from_row("new", &row);
	result->token = SQL_VALUE(token);
	return store_and_unlock(request, probe, state, &row);
}

static void
take_claim(const Request *request, const Probe *probe, KeyState state, IdemResult *result)
{
	Terms terms = terms_for(request, probe, state);

	*result = result_bare("new");
	result->attempt = SQL_VALUE(Int32GetDatum(terms.attempt));
	if (state == KEY_ABANDONED)
		result->checkpoint = result_from_row("new", &probe->row).checkpoint;
	claim_open(&request->key, &terms, probe);
	note_key_taken(probe, state);
}

/* When the newest live lease on the key ends, committed or not. */
static NullableDatum
live_lease_end(const Probe *probe)
{
	if (TransactionIdIsValid(probe->writer) && row_is_leased(&probe->pending, probe->now))
		return time_or_null(probe->pending.lease.expires_at);
	if (probe->found && row_is_leased(&probe->row, probe->now))
		return time_or_null(probe->row.lease.expires_at);
	return SQL_NULL;
}

/* Closes the probe of a completed key.  False if it is not durable by the deadline. */
static bool
close_for_replay(Probe *probe, TimestampTz deadline)
{
	probe_close(probe);
	if (!wait_until_durable(probe, deadline))
		return false;
	counters_add_replay(time_between(probe->row.finished_at, probe->now));
	return true;
}

/*
 * Fills in the answer of idem_begin, and returns true if it is "new".
 *
 * The transaction then keeps RowExclusiveLock on the table.  Without a lease
 * it has a claim, which holds the key's lock until finish_key or release_key.
 * With a lease it has written the row, and has given the key's lock back.  Any
 * other answer leaves no lock behind.
 */
bool
begin_key(const Request *request, IdemResult *result)
{
	Patience patience = {
		.deadline = request->wait > 0 ? time_after(GetCurrentTimestamp(), request->wait) : LONG_AGO,
		.for_leases = true};

	/* For a locked row or a standby, a caller that gave no wait does wait. */
	TimestampTz deadline = request->wait == WAIT_NOT_GIVEN ? NEVER : patience.deadline;
	Probe probe;
	KeyState state;

	while (is_free(state = wait_for_turn(request, &probe, patience)))
	{
		if (request->lease == 0)
			take_claim(request, &probe, state, result);
		else if (!take_lease(request, &probe, state, result))
		{
			if (TransactionIdIsValid(probe.holder) && probe.now >= deadline)
				break;
			probe_discard_and_wait(&probe, deadline);
			continue;
		}
		probe_close_keeping_locks(&probe);
		return true;
	}

	if (state == KEY_COMPLETED)
	{
		*result = result_from_row("replay", &probe.row);
		if (close_for_replay(&probe, deadline))
			return false;
		*result = result_bare("in_progress");
	}
	else if (state == KEY_INTERRUPTED)
	{
		/* This too tells the client that work is done. */
		probe_close(&probe);
		if (wait_until_durable(&probe, deadline))
		{
			*result = result_bare("interrupted");
			return false;
		}
		*result = result_bare("in_progress");
	}
	else
	{
		*result = result_bare("in_progress");
		result->lease_expires_at = live_lease_end(&probe);
		probe_close(&probe);
	}
	counters_add(COUNTER_IN_PROGRESS, 1);
	return false;
}

/*
 * For idem_once and idem_try: stores a free key as completed.  Returns the
 * state in which it found the key: absent, completed or mismatched.  Waits for
 * any transaction that has the key, and does not keep the key's lock.
 */
KeyState
complete_key(const Request *request)
{
	const Patience patience = {.deadline = NEVER, .for_leases = false};
	Probe probe;
	KeyState state;

	while ((state = wait_for_turn(request, &probe, patience)) == KEY_ABSENT)
	{
		Terms terms = terms_for(request, &probe, state);
		KeyRow row = row_finished(&terms, &NO_RESPONSE, probe.now);

		if (store_and_unlock(request, &probe, state, &row))
		{
			probe_close_keeping_locks(&probe);
			loop_note_key();
			return state;
		}
		probe_discard_and_wait(&probe, NEVER);
	}

	if (state == KEY_MISMATCHED)
	{
		probe_close(&probe);
		return state;
	}
	if (state != KEY_COMPLETED)
		ereport(
			ERROR, errcode(ERRCODE_IDEM_KEY_LEASED),
			errmsg("idempotency key is leased or abandoned"), errdetail_key(&request->key),
			errhint(
				"Its work may be half done. Use idem_begin to wait for the key or to take it over."));

	close_for_replay(&probe, NEVER);
	return state;
}

/*
 * For idem_recover: leases an abandoned or interrupted key on the terms of its
 * stored request, and answers for any other key as look_up_key does.  Does not
 * keep the key's lock.
 */
void
recover_key(const IdemKey *key, Duration lease, IdemResult *result)
{
	while (is_left(look_up_key(key, result)))
	{
		Request request = {.key = *key, .lease = lease, .issued_at = NEVER};
		Probe probe;

		CHECK_FOR_INTERRUPTS();
		if (!key_try_lock(key))
			continue;

		probe_open(&probe, key, RowExclusiveLock);
		if (!is_left(state_of(&probe)))
		{
			key_unlock(key, CurTransactionResourceOwner);
			probe_discard(&probe);
			continue;
		}

		request.fingerprint = probe.row.terms.fingerprint;
		request.ttl = probe.row.terms.ttl;
		if (take_lease(&request, &probe, state_of(&probe), result))
		{
			probe_close_keeping_locks(&probe);
			return;
		}
		probe_discard_and_wait(&probe, NEVER);
	}
}
