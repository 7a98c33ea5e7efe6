/*
 * state.h
 *	  The states that a key can be in.
 */
#ifndef IDEM_STATE_H
#define IDEM_STATE_H

#include "storage/probe.h"

typedef enum KeyState
{
	KEY_COMPLETED,
	KEY_BEING_WRITTEN, /* by another open transaction */
	KEY_CLAIMED,	   /* another transaction holds its lock */
	KEY_LEASED,
	KEY_ABANDONED,
	KEY_INTERRUPTED, /* abandoned after it was spent */
	KEY_MISMATCHED,	 /* stored for another request than the caller's */
	KEY_ABSENT		 /* or expired */
} KeyState;

/* What the rows say.  They do not show a claim. */
static inline KeyState
state_of(const Probe *probe)
{
	bool stored = probe_is_stored(probe);

	if (stored && probe->row.finished)
		return KEY_COMPLETED;
	/* An expired row that a purge is deleting is absent either way. */
	if (TransactionIdIsValid(stored ? probe_blocker(probe) : probe->writer))
		return KEY_BEING_WRITTEN;
	if (!stored)
		return KEY_ABSENT;
	if (row_is_leased(&probe->row, probe->now))
		return KEY_LEASED;
	return probe->row.lease.spent ? KEY_INTERRUPTED : KEY_ABANDONED;
}

/* Whether the key is unfinished and has no running lease, so that idem_recover could take it. */
static inline bool
is_left(KeyState state)
{
	return state == KEY_ABANDONED || state == KEY_INTERRUPTED;
}

/* Whether a request could take the key. */
static inline bool
is_free(KeyState state)
{
	return state == KEY_ABSENT || state == KEY_ABANDONED;
}

#endif
