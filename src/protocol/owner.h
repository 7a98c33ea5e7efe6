/*
 * owner.h
 *	  Telling whether the caller owns a key, and holding its lease still.
 */
#ifndef IDEM_OWNER_H
#define IDEM_OWNER_H

#include "utils/uuid.h"

#include "protocol/claims.h"

IDEM_NORETURN extern void report_not_owner(const IdemKey *key, const pg_uuid_t *token);
extern Claim *own_claim(const IdemKey *key, const pg_uuid_t *token);
extern void refuse_own_claim(const IdemKey *key, const pg_uuid_t *token, const char *action);
extern bool lock_own_lease(const IdemKey *key, const pg_uuid_t *token, Probe *probe);
extern bool unlock_lease(const IdemKey *key, Probe *probe, bool done);
extern bool write_and_unlock(const IdemKey *key, Probe *probe, const KeyRow *row);

#endif
