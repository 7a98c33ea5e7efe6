/*
 * row.c
 *	  Converting between a KeyRow and the columns of the key table.
 *
 * The database's owner can load any row, so nothing read here may be assumed to
 * be as we would have written it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/xid8.h"

#include "storage/row.h"

/* The columns that a key needs if it was never leased. */
#define SHORT_COLUMN_COUNT COLUMN_ATTEMPT

/*
 * The column token_hash holds the token's digest, unless the lease is released,
 * and then these marks.  A library that predates them finds the digest
 * malformed and refuses that key, where it would overlook a mark elsewhere and
 * run the key again.  A new column would make it refuse every key.
 */
#define MARK_SPENT 's'
#define MARK_EXTENDED 'e'
#define MAX_MARKS 2
#define DIGEST_SIZE sizeof(((Digest *) NULL)->bytes)

static const Oid column_types[COLUMN_COUNT] = {
	[COLUMN_CREATED_AT] = TIMESTAMPTZOID,
	[COLUMN_EXPIRES_AT] = TIMESTAMPTZOID,
	[COLUMN_RESPONSE_STATUS] = INT4OID,
	[COLUMN_KEY] = TEXTOID,
	[COLUMN_SCOPE] = TEXTOID,
	[COLUMN_FINGERPRINT] = BYTEAOID,
	[COLUMN_RESPONSE] = JSONBOID,
	[COLUMN_RESPONSE_BODY] = BYTEAOID,
	[COLUMN_ATTEMPT] = INT4OID,
	[COLUMN_FINISHED_AT] = TIMESTAMPTZOID,
	[COLUMN_LEASE_EXPIRES_AT] = TIMESTAMPTZOID,
	[COLUMN_LEASE_XID] = XID8OID,
	[COLUMN_TTL] = INT8OID,
	[COLUMN_KEEP_UNTIL] = TIMESTAMPTZOID,
	[COLUMN_TOKEN_HASH] = BYTEAOID,
	[COLUMN_CHECKPOINT] = JSONBOID,
};

/* Whether a table has the columns that this file reads and writes by position. */
bool
row_layout_matches(TupleDesc layout)
{
	if (layout->natts != COLUMN_COUNT)
		return false;
	for (int i = 0; i < COLUMN_COUNT; i++)
	{
		if (TupleDescAttr(layout, i)->atttypid != column_types[i])
			return false;
	}
	return true;
}

static bool
column_is(const TupleTableSlot *slot, Column column, const text *value)
{
	return DatumGetBool(DirectFunctionCall2Coll(texteq, C_COLLATION_OID, slot->tts_values[column],
												PointerGetDatum(value)));
}

/* Whether the row in the slot is one of this key. */
bool
row_has_key(TupleTableSlot *slot, const IdemKey *key)
{
	slot_getallattrs(slot);
	return column_is(slot, COLUMN_KEY, key->key) && column_is(slot, COLUMN_SCOPE, key->scope);
}

static int64
get_int64(const TupleTableSlot *slot, Column column, int64 if_null)
{
	return slot->tts_isnull[column] ? if_null : DatumGetInt64(slot->tts_values[column]);
}

/* When the row in the slot expires, or NEVER. */
TimestampTz
row_expiry(TupleTableSlot *slot)
{
	slot_getsomeattrs(slot, COLUMN_EXPIRES_AT + 1);
	return get_int64(slot, COLUMN_EXPIRES_AT, NEVER);
}

/* Reads only what row_is_leased needs, so that no row can make it fail. */
void
row_read_state(TupleTableSlot *slot, KeyRow *row)
{
	slot_getallattrs(slot);
	row->expires_at = row_expiry(slot);
	row->finished = slot->tts_isnull[COLUMN_LEASE_EXPIRES_AT];
	row->lease.expires_at = get_int64(slot, COLUMN_LEASE_EXPIRES_AT, LONG_AGO);
	row->lease.has_token =
		!row->finished && !slot->tts_isnull[COLUMN_TOKEN_HASH] &&
		toast_raw_datum_size(slot->tts_values[COLUMN_TOKEN_HASH]) >= VARHDRSZ + DIGEST_SIZE;
}

IDEM_NORETURN static void
report_malformed_digest(void)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("idempotency key table holds a malformed digest"));
}

static Digest
get_fingerprint(const TupleTableSlot *slot)
{
	const bytea *stored = slot->tts_isnull[COLUMN_FINGERPRINT]
							  ? NULL
							  : DatumGetByteaPP(slot->tts_values[COLUMN_FINGERPRINT]);
	Digest digest;

	if (stored == NULL || VARSIZE_ANY_EXHDR(stored) != DIGEST_SIZE)
		report_malformed_digest();
	memcpy(digest.bytes, VARDATA_ANY(stored), DIGEST_SIZE);
	return digest;
}

static void
read_token_and_marks(const TupleTableSlot *slot, KeyRow *row)
{
	Size digest_size = row->lease.has_token ? DIGEST_SIZE : 0;
	const bytea *stored;

	row->lease.spent = row->terms.extended = false;
	if (row->finished || slot->tts_isnull[COLUMN_TOKEN_HASH])
		return;

	stored = DatumGetByteaPP(slot->tts_values[COLUMN_TOKEN_HASH]);
	memcpy(row->lease.token_hash.bytes, VARDATA_ANY(stored), digest_size);
	for (Size i = digest_size; i < VARSIZE_ANY_EXHDR(stored); i++)
	{
		if (VARDATA_ANY(stored)[i] == MARK_SPENT)
			row->lease.spent = true;
		else if (VARDATA_ANY(stored)[i] == MARK_EXTENDED)
			row->terms.extended = true;
		else
			report_malformed_digest();
	}
}

static void
read_writer(TupleTableSlot *slot, KeyRow *row)
{
	HeapTupleHeader header = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;

	row->xmin = HeapTupleHeaderGetRawXmin(header);
	row->frozen = HeapTupleHeaderXminFrozen(header);

	/* A frozen row keeps an xmin that a later transaction gets too. */
	row->written_here = !row->frozen && TransactionIdIsCurrentTransactionId(row->xmin);
}

static bool
has_our_lease_xid(const TupleTableSlot *slot)
{
	return !slot->tts_isnull[COLUMN_LEASE_XID] &&
		   FullTransactionIdEquals(DatumGetFullTransactionId(slot->tts_values[COLUMN_LEASE_XID]),
								   GetTopFullTransactionIdIfAny());
}

/* Reads all but the response and the checkpoint, so the row points into no buffer. */
void
row_read(TupleTableSlot *slot, KeyRow *row)
{
	row_read_state(slot, row);

	row->terms.fingerprint = get_fingerprint(slot);
	row->terms.attempt =
		slot->tts_isnull[COLUMN_ATTEMPT] ? 1 : DatumGetInt32(slot->tts_values[COLUMN_ATTEMPT]);
	row->terms.created_at = get_int64(slot, COLUMN_CREATED_AT, LONG_AGO);
	row->terms.ttl = Max(get_int64(slot, COLUMN_TTL, 0), 0);
	row->terms.keep_until = get_int64(slot, COLUMN_KEEP_UNTIL, LONG_AGO);
	row->finished_at = get_int64(slot, COLUMN_FINISHED_AT, row->terms.created_at);
	row->response = NO_RESPONSE;
	read_writer(slot, row);

	/* lease_xid alone could be another cluster's, brought here by a dump or by replication. */
	row->lease.taken_here = row->lease.has_token && row->written_here && has_our_lease_xid(slot);
	read_token_and_marks(slot, row);
	row->lease.checkpoint = SQL_NULL;
}

static NullableDatum
copy_varlena(const TupleTableSlot *slot, Column column)
{
	return slot->tts_isnull[column] ? SQL_NULL
									: SQL_VALUE(datumCopy(slot->tts_values[column], false, -1));
}

/*
 * Adds what row_read left out.  Toasted values stay where they are: the
 * statement's snapshot keeps VACUUM from a row that was live after it began.
 */
void
row_copy_values(TupleTableSlot *slot, KeyRow *row)
{
	row->response.json = copy_varlena(slot, COLUMN_RESPONSE);
	row->response.body = copy_varlena(slot, COLUMN_RESPONSE_BODY);
	row->response.status = (NullableDatum){slot->tts_values[COLUMN_RESPONSE_STATUS],
										   slot->tts_isnull[COLUMN_RESPONSE_STATUS]};
	row->lease.checkpoint = copy_varlena(slot, COLUMN_CHECKPOINT);
}

static void
free_varlena(NullableDatum *copy)
{
	if (!copy->isnull)
		pfree(DatumGetPointer(copy->value));
	*copy = SQL_NULL;
}

/* Frees what row_copy_values made. */
void
row_free_values(KeyRow *row)
{
	free_varlena(&row->response.json);
	free_varlena(&row->response.body);
	free_varlena(&row->lease.checkpoint);
}

static void
put(TupleTableSlot *slot, Column column, NullableDatum datum)
{
	slot->tts_values[column] = datum.value;
	slot->tts_isnull[column] = datum.isnull;
}

static NullableDatum
bytea_datum(const void *bytes, Size size)
{
	return SQL_VALUE(PointerGetDatum(cstring_to_text_with_len(bytes, (int) size)));
}

static void
put_token_and_marks(TupleTableSlot *slot, const KeyRow *row)
{
	char bytes[DIGEST_SIZE + MAX_MARKS];
	Size size = row->lease.has_token ? DIGEST_SIZE : 0;

	memcpy(bytes, row->lease.token_hash.bytes, size);
	if (row->lease.spent)
		bytes[size++] = MARK_SPENT;
	if (row->terms.extended)
		bytes[size++] = MARK_EXTENDED;
	if (size > 0)
		put(slot, COLUMN_TOKEN_HASH, bytea_datum(bytes, size));
}

static void
put_lease(TupleTableSlot *slot, const KeyRow *row)
{
	put(slot, COLUMN_LEASE_EXPIRES_AT, SQL_VALUE(TimestampTzGetDatum(row->lease.expires_at)));
	put(slot, COLUMN_TTL, SQL_VALUE(Int64GetDatum(row->terms.ttl)));
	put(slot, COLUMN_KEEP_UNTIL, time_or_null(row->terms.keep_until));
	put(slot, COLUMN_CHECKPOINT, row->lease.checkpoint);
	put_token_and_marks(slot, row);
	if (row->lease.taken_here)
		put(slot, COLUMN_LEASE_XID,
			SQL_VALUE(FullTransactionIdGetDatum(GetTopFullTransactionId())));
}

static void
put_response(TupleTableSlot *slot, const KeyRow *row)
{
	put(slot, COLUMN_RESPONSE, row->response.json);
	put(slot, COLUMN_RESPONSE_STATUS, row->response.status);
	put(slot, COLUMN_RESPONSE_BODY, row->response.body);
	if (row->finished_at != row->terms.created_at)
		put(slot, COLUMN_FINISHED_AT, time_or_null(row->finished_at));
}

static TupleDesc
short_layout(void)
{
	static TupleDesc made;

	if (unlikely(made == NULL))
	{
		MemoryContext caller_memory = MemoryContextSwitchTo(TopMemoryContext);
		TupleDesc layout = CreateTemplateTupleDesc(SHORT_COLUMN_COUNT);

		MemoryContextSwitchTo(caller_memory);
		for (int i = 0; i < SHORT_COLUMN_COUNT; i++)
			TupleDescInitEntry(layout, (AttrNumber) (i + 1), NULL, column_types[i], -1, 0);
		made = layout;
	}
	return made;
}

/*
 * A row may end early, as those from before an ADD COLUMN do.  With eight
 * columns its null bitmap fits in the header's padding.
 */
static HeapTuple
form_tuple(const TupleTableSlot *slot)
{
	bool is_short = memchr(slot->tts_isnull + SHORT_COLUMN_COUNT, false,
						   COLUMN_COUNT - SHORT_COLUMN_COUNT) == NULL;

	return heap_form_tuple(is_short ? short_layout() : slot->tts_tupleDescriptor, slot->tts_values,
						   slot->tts_isnull);
}

/* Returns a new slot with the row as the table stores it.  The caller drops the slot. */
TupleTableSlot *
row_form(Relation table, const IdemKey *key, const KeyRow *row)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple);

	Assert(!row->lease.taken_here || row->lease.has_token);

	memset(slot->tts_isnull, true, COLUMN_COUNT * sizeof(bool));
	put(slot, COLUMN_KEY, SQL_VALUE(PointerGetDatum(key->key)));
	put(slot, COLUMN_SCOPE, SQL_VALUE(PointerGetDatum(key->scope)));
	put(slot, COLUMN_FINGERPRINT, bytea_datum(row->terms.fingerprint.bytes, DIGEST_SIZE));
	put(slot, COLUMN_CREATED_AT, SQL_VALUE(TimestampTzGetDatum(row->terms.created_at)));
	put(slot, COLUMN_EXPIRES_AT, time_or_null(row->expires_at));
	if (row->terms.attempt > 1)
		put(slot, COLUMN_ATTEMPT, SQL_VALUE(Int32GetDatum(row->terms.attempt)));
	if (row->finished)
		put_response(slot, row);
	else
		put_lease(slot, row);

	return ExecStoreHeapTuple(form_tuple(slot), slot, true);
}
