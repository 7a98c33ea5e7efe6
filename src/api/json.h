/*
 * json.h
 *	  Taking a request apart, and putting a response together.
 */
#ifndef IDEM_JSON_H
#define IDEM_JSON_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

extern List *member_names(JsonbContainer *object);
extern NullableDatum array_of(List *values);
extern NullableDatum first_of(List *values);

#endif
