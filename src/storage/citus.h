/*
 * citus.h
 *	  Refusing the set-ups under Citus in which a key could run twice.
 */
#ifndef IDEM_CITUS_H
#define IDEM_CITUS_H

#include "utils/relcache.h"

extern bool citus_permits(Relation table, bool no_error);
extern bool citus_is_installed(void);
extern void citus_note_key(void);

#endif
