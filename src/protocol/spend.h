/*
 * spend.h
 *	  Spending a lease with a transaction's writes, or forgetting it for lack of any.
 */
#ifndef IDEM_SPEND_H
#define IDEM_SPEND_H

#include "utils/uuid.h"

#include "key.h"

extern bool transaction_has_written(void);
extern void spend_lease(const IdemKey *key, const pg_uuid_t *token);
extern bool forget_lease(const IdemKey *key, const pg_uuid_t *token);

#endif
