/*
 * foreign.h
 *	  Telling whether an insert could reach a foreign table.
 */
#ifndef IDEM_FOREIGN_H
#define IDEM_FOREIGN_H

extern bool reaches_foreign_table(Oid relation);

#endif
