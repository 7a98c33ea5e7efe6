/*
 * member.h
 *	  Converting the members of a request to the types of columns and arguments.
 */
#ifndef IDEM_MEMBER_H
#define IDEM_MEMBER_H

#include "fmgr.h"
#include "utils/jsonb.h"

/* Converts one member, of any number of objects. */
typedef struct Converter
{
	const char *name;
	FmgrInfo populate_record;
	Datum empty_record;
} Converter;

extern Converter *converter_make(const char *name, Oid type, int32 typmod);
extern NullableDatum converter_run(Converter *converter, Jsonb *object, uint32 row_number);
extern Jsonb *trim_integers(Jsonb *value, Oid type);
extern Jsonb *trim_member(Jsonb *object, const char *name, Oid type);

#endif
