/*
 * handler.h
 *	  Finding and calling the routine that idem_call guards.
 */
#ifndef IDEM_HANDLER_H
#define IDEM_HANDLER_H

#include "api/routine.h"
#include "storage/digest.h"

typedef struct Handler
{
	Oid oid;
	Routine *by_name; /* NULL for a function from jsonb to jsonb, which takes the request whole */
} Handler;

extern Handler handler_find(const text *name, NullableDatum request);
extern Digest handler_fingerprint(const Handler *handler, NullableDatum request);
extern NullableDatum handler_call(const Handler *handler, NullableDatum request);

#endif
