/*
 * idempotency.c
 *	  Loading the library, with the server or with a session's first call.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "protocol/claims.h"
#include "protocol/durable.h"
#include "protocol/loop.h"
#include "purge/processes.h"
#include "settings.h"
#include "shmem/shared.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	settings_define();
	claims_watch_transactions();
	loop_watch_transactions();
	durable_watch_transactions();

	if (process_shared_preload_libraries_in_progress)
	{
		shared_reserve();
		launcher_start_with_server();
	}
}
