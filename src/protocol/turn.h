/*
 * turn.h
 *	  Getting a request its turn at a key.
 */
#ifndef IDEM_TURN_H
#define IDEM_TURN_H

#include "protocol/state.h"

typedef struct Request
{
	IdemKey key;
	Digest fingerprint;
	Duration ttl;
	Duration wait;		   /* or WAIT_NOT_GIVEN */
	Duration lease;		   /* 0 for none */
	TimestampTz issued_at; /* NEVER if not given */
	bool accepts_mismatch; /* as an answer, in place of ID001 */
} Request;

/* How long a caller waits, and for what. */
typedef struct Patience
{
	TimestampTz deadline;
	bool for_leases;
} Patience;

extern KeyState wait_for_turn(const Request *request, Probe *probe, Patience patience);

#endif
