/*
 * settings.c
 *	  The idempotency.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "datatype/timestamp.h"
#include "utils/guc.h"

#include "settings.h"

#define MEGABYTE (1024 * 1024)

/* pg_dump prints a body in hex, on a line that cannot pass 1GB. */
#define RESPONSE_SIZE_CEILING (256 * MEGABYTE)

double setting_ttl_seconds;
int setting_max_response_size;
int setting_max_open_claims;
bool setting_citus_warning;
bool setting_purge;
int setting_purge_interval_ms;
int setting_purge_batch_size;

/* For _PG_init. */
void
settings_define(void)
{
	/* A real, since no integer unit spans both milliseconds and months. */
	DefineCustomRealVariable("idempotency.ttl",
							 "Sets how long a finished key is kept where the call names no ttl.",
							 NULL, &setting_ttl_seconds, SECS_PER_DAY, 0.001,
							 1000.0 * SECS_PER_YEAR, PGC_USERSET, GUC_UNIT_S, NULL, NULL, NULL);

	DefineCustomIntVariable(
		"idempotency.max_response_size",
		"Sets the maximum size of a response with its body, and of a checkpoint.", NULL,
		&setting_max_response_size, 16 * MEGABYTE, 0, RESPONSE_SIZE_CEILING, PGC_SUSET,
		GUC_UNIT_BYTE, NULL, NULL, NULL);

	DefineCustomIntVariable(
		"idempotency.max_open_claims",
		"Sets the maximum number of key locks that a transaction holds at once.",
		"They come out of the lock table that all sessions share.", &setting_max_open_claims, 512,
		1, 1000000, PGC_SUSET, 0, NULL, NULL, NULL);

	DefineCustomBoolVariable("idempotency.citus_warning",
							 "Refuses keys on a Citus coordinator whose workers have tables.", NULL,
							 &setting_citus_warning, true, PGC_USERSET, 0, NULL, NULL, NULL);

	DefineCustomBoolVariable("idempotency.purge", "Lets the background worker delete expired keys.",
							 NULL, &setting_purge, true, PGC_SUSET, 0, NULL, NULL, NULL);

	DefineCustomIntVariable("idempotency.purge_interval",
							"Sets the time between two purges of a database.", NULL,
							&setting_purge_interval_ms, 60 * 1000, 10, INT_MAX, PGC_SIGHUP,
							GUC_UNIT_MS, NULL, NULL, NULL);

	DefineCustomIntVariable("idempotency.purge_batch_size",
							"Sets how many keys the background worker deletes in one transaction.",
							NULL, &setting_purge_batch_size, 1000, 1, 1000000, PGC_SIGHUP, 0, NULL,
							NULL, NULL);

	MarkGUCPrefixReserved("idempotency");
}
