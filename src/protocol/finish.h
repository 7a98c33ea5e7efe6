/*
 * finish.h
 *	  What the owner of a key can do with it.
 */
#ifndef IDEM_FINISH_H
#define IDEM_FINISH_H

#include "utils/uuid.h"

#include "protocol/answer.h"

extern IdemResult finish_key(const IdemKey *key, const pg_uuid_t *token, const Response *response);
extern TimestampTz checkpoint_key(const IdemKey *key, const pg_uuid_t *token,
								  NullableDatum checkpoint, Duration lease);
extern Duration extend_key(const IdemKey *key, const pg_uuid_t *token, Duration ttl);
extern bool release_key(const IdemKey *key, const pg_uuid_t *token);

#endif
