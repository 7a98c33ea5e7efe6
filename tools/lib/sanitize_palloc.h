/*
 * sanitize_palloc.h
 *	  Makes the extension's allocations visible to AddressSanitizer.
 *
 * A memory context carves small chunks out of large blocks, where the
 * sanitizer sees neither an overrun nor a use after free.  A large chunk gets
 * a block of its own, which pfree() and a reset give back to malloc().  So
 * every chunk is made large here, and the padding is poisoned.
 */
#include "postgres.h"

#include <sanitizer/asan_interface.h>

#include "utils/memutils.h"

static inline void *
allocate_own_block(MemoryContext context, Size size, int flags)
{
	const Size padding = ALLOCSET_SEPARATE_THRESHOLD + 1;
	char *chunk = MemoryContextAllocExtended(context, size + padding, flags);

	ASAN_POISON_MEMORY_REGION(chunk + size, padding);
	return chunk;
}

#define palloc(size) allocate_own_block(CurrentMemoryContext, size, 0)
#define palloc0(size) allocate_own_block(CurrentMemoryContext, size, MCXT_ALLOC_ZERO)
#define MemoryContextAlloc(context, size) allocate_own_block(context, size, 0)
#define MemoryContextAllocZero(context, size) allocate_own_block(context, size, MCXT_ALLOC_ZERO)
