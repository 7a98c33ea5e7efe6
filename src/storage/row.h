/*
 * row.h
 *	  A row of the key table, as C sees it.
 */
#ifndef IDEM_ROW_H
#define IDEM_ROW_H

#include "executor/tuptable.h"

#include "clock.h"
#include "key.h"
#include "storage/digest.h"

#define SQL_NULL ((NullableDatum){.value = (Datum) 0, .isnull = true})
#define SQL_VALUE(datum) ((NullableDatum){.value = (datum), .isnull = false})

/* In the order of the install script. */
typedef enum Column
{
	COLUMN_CREATED_AT,
	COLUMN_EXPIRES_AT,
	COLUMN_RESPONSE_STATUS,
	COLUMN_KEY,
	COLUMN_SCOPE,
	COLUMN_FINGERPRINT,
	COLUMN_RESPONSE,
	COLUMN_RESPONSE_BODY,
	COLUMN_ATTEMPT,
	COLUMN_FINISHED_AT,
	COLUMN_LEASE_EXPIRES_AT,
	COLUMN_LEASE_XID,
	COLUMN_TTL,
	COLUMN_KEEP_UNTIL,
	COLUMN_TOKEN_HASH,
	COLUMN_CHECKPOINT,
	COLUMN_COUNT
} Column;

typedef struct Response
{
	NullableDatum json;
	NullableDatum status;
	NullableDatum body;
} Response;

#define NO_RESPONSE ((Response){SQL_NULL, SQL_NULL, SQL_NULL})

/* What the begin that answered "new" fixes for the finish. */
typedef struct Terms
{
	Digest fingerprint;
	int32 attempt;
	TimestampTz created_at; /* of the first attempt's row; NEVER while there is none */
	Duration ttl;
	TimestampTz keep_until; /* issued_at + ttl, or LONG_AGO */
	bool extended;			/* by idem_extend, so that no later attempt lowers the ttl */
} Terms;

typedef struct Lease
{
	TimestampTz expires_at;
	bool has_token;	 /* false once released */
	bool taken_here; /* by the current transaction */
	bool spent;		 /* by this attempt or an earlier one */
	Digest token_hash;
	NullableDatum checkpoint;
} Lease;

typedef struct KeyRow
{
	Terms terms;
	TimestampTz expires_at; /* may be NEVER */
	bool finished;
	TimestampTz finished_at; /* if finished */
	Response response;		 /* if finished */
	Lease lease;			 /* if not */

	/* Known only for a row that was read. */
	bool written_here;	/* by this transaction */
	TransactionId xmin; /* its writer, even if it is frozen */
	bool frozen;
} KeyRow;

extern bool row_layout_matches(TupleDesc layout);
extern bool row_has_key(TupleTableSlot *slot, const IdemKey *key);
extern TimestampTz row_expiry(TupleTableSlot *slot);
extern void row_read_state(TupleTableSlot *slot, KeyRow *row);
extern void row_read(TupleTableSlot *slot, KeyRow *row);
extern void row_copy_values(TupleTableSlot *slot, KeyRow *row);
extern void row_free_values(KeyRow *row);
extern TupleTableSlot *row_form(Relation table, const IdemKey *key, const KeyRow *row);

static inline TimestampTz
terms_expiry(const Terms *terms, TimestampTz now)
{
	return Max(time_after(now, terms->ttl), terms->keep_until);
}

static inline bool
row_is_leased(const KeyRow *row, TimestampTz now)
{
	return !row->finished && row->lease.has_token && row->lease.expires_at > now;
}

/* Whether work is known to be done, so that the key must not be forgotten. */
static inline bool
lease_records_work(const Lease *lease)
{
	return lease->spent || !lease->checkpoint.isnull;
}

static inline KeyRow
row_finished(const Terms *terms, const Response *response, TimestampTz now)
{
	KeyRow row = {.terms = *terms,
				  .expires_at = terms_expiry(terms, now),
				  .finished = true,
				  .finished_at = now,
				  .response = *response,
				  .lease.checkpoint = SQL_NULL};

	if (row.terms.created_at == NEVER)
		row.terms.created_at = now;
	return row;
}

#endif
