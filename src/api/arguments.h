/*
 * arguments.h
 *	  Checking and converting the arguments of the SQL functions.
 */
#ifndef IDEM_ARGUMENTS_H
#define IDEM_ARGUMENTS_H

#include "utils/uuid.h"

#include "storage/row.h"

extern text *argument_scope(NullableDatum scope);
extern IdemKey argument_key(NullableDatum key, NullableDatum scope);
extern bool argument_is_key(NullableDatum key, NullableDatum scope);
extern Digest argument_request(NullableDatum request, NullableDatum body);
extern Duration argument_ttl(NullableDatum ttl);
extern Duration argument_required_ttl(NullableDatum ttl);
extern Duration argument_wait(NullableDatum wait);
extern Duration argument_lease(NullableDatum lease);
extern Duration argument_required_lease(NullableDatum lease);
extern bool argument_force(NullableDatum force);
extern TimestampTz argument_issued_at(NullableDatum issued_at);
extern const pg_uuid_t *argument_token(NullableDatum token);
extern Response argument_response(NullableDatum json, NullableDatum status, NullableDatum body);
extern NullableDatum argument_checkpoint(NullableDatum checkpoint);
extern int64 argument_max_keys(NullableDatum max_keys);
extern text *argument_handler(NullableDatum handler);
extern Oid argument_target(NullableDatum target);
extern List *argument_response_columns(NullableDatum columns);

#endif
