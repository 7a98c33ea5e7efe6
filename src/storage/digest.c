/*
 * digest.c
 *	  SHA-256 over many small pieces.
 *
 * A call into the library costs more than hashing a JSON member does, and
 * making a context costs more than hashing a request.  So pieces are gathered
 * in a buffer, and the backend keeps one context for its life.
 *
 * We call libcrypto ourselves, because pg_cryptohash_init makes OpenSSL 3 look
 * the algorithm up for every digest, which costs more than all the rest.
 */
#include "postgres.h"

#include <openssl/err.h>
#include <openssl/evp.h>

#include "miscadmin.h"

#include "storage/digest.h"

#define BYTES_BETWEEN_INTERRUPT_CHECKS ((size_t) 1024 * 1024)

/* Given EVP_sha256(), OpenSSL 3 would look it up each time.  LibreSSL counts as version 2. */
#if OPENSSL_VERSION_NUMBER >= 0x30000000L
#define fetch_sha256() EVP_MD_fetch(NULL, "SHA256", NULL)
#else
#define fetch_sha256() EVP_sha256()
#endif

static const EVP_MD *algorithm;
static EVP_MD_CTX *context;

/* A context that has failed is in an unknown state, so it is not used again. */
static void
check(bool succeeded)
{
	char reason[256];

	if (likely(succeeded))
		return;

	ERR_error_string_n(ERR_get_error(), reason, sizeof(reason));
	ERR_clear_error();
	EVP_MD_CTX_free(context);
	context = NULL;
	elog(ERROR, "could not compute SHA-256: %s", reason);
}

/* Begins a digest, and abandons any other that this backend has under way. */
void
hasher_start(Hasher *hasher)
{
	if (unlikely(context == NULL))
	{
		if (algorithm == NULL)
			algorithm = fetch_sha256();
		check(algorithm != NULL);
		context = EVP_MD_CTX_new();
		check(context != NULL);
	}
	check(EVP_DigestInit_ex(context, algorithm, NULL));
	hasher->buffered = 0;
}

/* For hasher_add: hashes the buffer, and then the data that did not fit in it. */
void
hasher_add_slow(Hasher *hasher, const void *data, size_t length)
{
	check(EVP_DigestUpdate(context, hasher->buffer, hasher->buffered));
	hasher->buffered = 0;

	for (size_t done = 0; done < length; done += BYTES_BETWEEN_INTERRUPT_CHECKS)
	{
		CHECK_FOR_INTERRUPTS();
		check(EVP_DigestUpdate(context, (const uint8 *) data + done,
							   Min(length - done, BYTES_BETWEEN_INTERRUPT_CHECKS)));
	}
}

/* The digest of all that was added since hasher_start. */
Digest
hasher_finish(Hasher *hasher)
{
	Digest digest;

	check(EVP_DigestUpdate(context, hasher->buffer, hasher->buffered));
	check(EVP_DigestFinal_ex(context, digest.bytes, NULL));
	return digest;
}
