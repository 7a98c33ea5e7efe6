/*
 * fingerprint.c
 *	  The digests that stand in the table for a request and for a token.
 *
 * The bytes that are hashed here are a STORED FORMAT: change them, and the
 * retry of every stored request is refused.  docs/architecture.md specifies
 * them and sql/fingerprint.sql pins them.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "storage/fingerprint.h"
#include "storage/number.h"

#define TAG_SQL_NULL '-'
#define TAG_NULL 'n'
#define TAG_TRUE 't'
#define TAG_FALSE 'f'
#define TAG_NUMBER 'd'
#define TAG_STRING 's'
#define TAG_ARRAY 'a'
#define TAG_OBJECT 'o'
#define TAG_BODY 'b'

/* For idem_call, the digest's second half is this mark and then a digest of the handler's name. */
#define MARK_OFFSET 16
#define MARK_LENGTH 8
static const uint8 HANDLER_MARK[MARK_LENGTH] = {0xff, 'h', 'a', 'n', 'd', 'l', 'e', 'r'};

static void
add_tag(Hasher *hasher, char tag)
{
	hasher_add(hasher, &tag, 1);
}

static void
add_count(Hasher *hasher, char tag, uint32 count)
{
	uint32 big_endian = pg_hton32(count);

	add_tag(hasher, tag);
	hasher_add(hasher, &big_endian, sizeof(big_endian));
}

static void
add_bytes(Hasher *hasher, char tag, const char *bytes, uint32 length)
{
	add_count(hasher, tag, length);
	hasher_add(hasher, bytes, length);
}

static void
add_number(Hasher *hasher, Numeric value)
{
	WireNumber *number = number_to_wire(value);

	add_tag(hasher, TAG_NUMBER);
	hasher_add(hasher, &number->digit_count, sizeof(uint16));
	hasher_add(hasher, &number->weight, sizeof(uint16));
	hasher_add(hasher, &number->sign, sizeof(uint16));
	hasher_add(hasher, number->digits, pg_ntoh16(number->digit_count) * sizeof(uint16));
	pfree(number);
}

/* A scalar whole; of a container only the head, since its members follow. */
static void
add_value(Hasher *hasher, const JsonbValue *value)
{
	switch (value->type)
	{
		case jbvNull:
			add_tag(hasher, TAG_NULL);
			break;
		case jbvBool:
			add_tag(hasher, value->val.boolean ? TAG_TRUE : TAG_FALSE);
			break;
		case jbvNumeric:
			add_number(hasher, value->val.numeric);
			break;
		case jbvString:
			add_bytes(hasher, TAG_STRING, value->val.string.val, value->val.string.len);
			break;
		case jbvArray:
			/* jsonb wraps a lone scalar in an array that is no part of the value. */
			if (!value->val.array.rawScalar)
				add_count(hasher, TAG_ARRAY, value->val.array.nElems);
			break;
		case jbvObject:
			add_count(hasher, TAG_OBJECT, value->val.object.nPairs);
			break;
		default:
			elog(ERROR, "unexpected jsonb value type: %d", (int) value->type);
	}
}

static void
add_json(Hasher *hasher, Jsonb *json)
{
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	JsonbIteratorToken token;
	JsonbValue value;

	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token != WJB_END_ARRAY && token != WJB_END_OBJECT)
			add_value(hasher, &value);
	}
}

/*
 * The value as a UTF-8 database holds it, so that keys still replay after a
 * move to one.  It is built anew because the order of members follows from
 * the bytes of their names.
 */
static Jsonb *
json_in_utf8(Jsonb *json)
{
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	JsonbParseState *builder = NULL;
	JsonbValue *built = NULL;
	JsonbIteratorToken token;
	JsonbValue value;

	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		bool is_scalar = token == WJB_KEY || token == WJB_VALUE || token == WJB_ELEM;
		bool wraps_scalar = token == WJB_BEGIN_ARRAY && value.val.array.rawScalar;

		CHECK_FOR_INTERRUPTS();
		if (is_scalar && value.type == jbvString)
		{
			char *utf8 = pg_server_to_any(value.val.string.val, value.val.string.len, PG_UTF8);

			if (utf8 != value.val.string.val)
			{
				value.val.string.val = utf8;
				value.val.string.len = (int) strlen(utf8);
			}
		}
		built = pushJsonbValue(&builder, token, is_scalar || wraps_scalar ? &value : NULL);
	}
	return JsonbValueToJsonb(built);
}

/* The digest of a request.  Both arguments are detoasted, and either may be NULL. */
Digest
fingerprint_request(Jsonb *request, const bytea *body)
{
	int encoding = GetDatabaseEncoding();
	Hasher hasher;

	/* The server cannot convert from the last two. */
	if (request != NULL && encoding != PG_UTF8 && encoding != PG_SQL_ASCII &&
		encoding != PG_MULE_INTERNAL)
		request = json_in_utf8(request);

	hasher_start(&hasher);
	if (request == NULL)
		add_tag(&hasher, TAG_SQL_NULL);
	else
		add_json(&hasher, request);
	if (body == NULL)
		add_tag(&hasher, TAG_SQL_NULL);
	else
		add_bytes(&hasher, TAG_BODY, VARDATA_ANY(body), VARSIZE_ANY_EXHDR(body));
	return hasher_finish(&hasher);
}

static void
add_name(Hasher *hasher, const char *name)
{
	const char *utf8 = pg_server_to_any(name, (int) strlen(name), PG_UTF8);

	hasher_add(hasher, utf8, strlen(utf8) + 1);
}

/* The digest of a request, made specific to the routine that handles it. */
Digest
fingerprint_with_handler(Digest request, const char *schema, const char *name)
{
	Hasher hasher;
	Digest handler;

	hasher_start(&hasher);
	add_name(&hasher, schema);
	add_name(&hasher, name);
	handler = hasher_finish(&hasher);

	memcpy(request.bytes + MARK_OFFSET, HANDLER_MARK, MARK_LENGTH);
	memcpy(request.bytes + MARK_OFFSET + MARK_LENGTH, handler.bytes,
		   sizeof(request.bytes) - MARK_OFFSET - MARK_LENGTH);
	return request;
}

static bool
has_handler(const Digest *digest)
{
	return memcmp(digest->bytes + MARK_OFFSET, HANDLER_MARK, MARK_LENGTH) == 0;
}

/* Handlers count only if both have one.  Keys of idem_begin and of earlier releases have none. */
bool
fingerprints_match(const Digest *a, const Digest *b)
{
	return digest_equal(a, b) ||
		   (has_handler(a) != has_handler(b) && memcmp(a->bytes, b->bytes, MARK_OFFSET) == 0);
}

/* The digest of a token, which is stored so that a dump gives no token away. */
Digest
fingerprint_token(const pg_uuid_t *token)
{
	Hasher hasher;

	hasher_start(&hasher);
	hasher_add(&hasher, token->data, UUID_LEN);
	return hasher_finish(&hasher);
}
