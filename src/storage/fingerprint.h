/*
 * fingerprint.h
 *	  The digests that stand in the table for a request and for a token.
 */
#ifndef IDEM_FINGERPRINT_H
#define IDEM_FINGERPRINT_H

#include "utils/jsonb.h"
#include "utils/uuid.h"

#include "storage/digest.h"

extern Digest fingerprint_request(Jsonb *request, const bytea *body);
extern Digest fingerprint_with_handler(Digest request, const char *schema, const char *name);
extern bool fingerprints_match(const Digest *a, const Digest *b);
extern Digest fingerprint_token(const pg_uuid_t *token);

#endif
