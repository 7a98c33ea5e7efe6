/*
 * insert.h
 *	  Checking and running the insert that idem_insert guards.
 */
#ifndef IDEM_INSERT_H
#define IDEM_INSERT_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "storage/digest.h"

typedef struct Insertion
{
	Oid table;
	const char *table_name; /* quoted, with its schema */
	Jsonb *rows;			/* an object, or an array of objects */
	bool returns_all_columns;
	List *response_columns; /* Strings, unless it returns all */
} Insertion;

extern Insertion insertion_check(NullableDatum target, NullableDatum request,
								 NullableDatum response_columns);
extern Digest insertion_fingerprint(const Insertion *insertion);
extern NullableDatum insertion_run(Insertion *insertion);

#endif
