/*
 * subxact.c
 *	  Running a step whose failure the caller's transaction must survive.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "subxact.h"

/*
 * Returns NULL on success, and then locks that the step took pass to the
 * caller's transaction.  Otherwise returns the error, for the caller to free
 * or to throw again.
 */
ErrorData *
try_in_subxact(SubxactStep step, const void *argument)
{
	MemoryContext caller_memory = CurrentMemoryContext;
	ResourceOwner caller_owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller_memory);
	PG_TRY();
	{
		step(argument);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller_memory);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller_memory);
	CurrentResourceOwner = caller_owner;
	return error;
}
