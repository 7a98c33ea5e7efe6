/*
 * store.h
 *	  Writing and deleting keys.
 */
#ifndef IDEM_STORE_H
#define IDEM_STORE_H

#include "storage/probe.h"

extern void store_insert(Relation table, const IdemKey *key, const KeyRow *row);
extern bool store_replace(Probe *probe, const IdemKey *key, const KeyRow *row);
extern bool store_lock(Probe *probe);
extern bool store_update(Probe *probe, const IdemKey *key, const KeyRow *row);
extern bool store_delete(Relation table, ItemPointerData tid, TransactionId *holder);

#endif
