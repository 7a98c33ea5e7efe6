/*
 * subxact.h
 *	  Running a step whose failure the caller's transaction must survive.
 */
#ifndef IDEM_SUBXACT_H
#define IDEM_SUBXACT_H

typedef void (*SubxactStep)(const void *argument);

extern ErrorData *try_in_subxact(SubxactStep step, const void *argument);

#endif
