/*
 * compat.h
 *	  Every difference between PostgreSQL 15 and 18 that we meet.
 */
#ifndef IDEM_COMPAT_H
#define IDEM_COMPAT_H

#include "access/amapi.h"
#include "access/genam.h"
#include "access/tableam.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "replication/walsender_private.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"
#include "utils/acl.h"
#include "utils/rel.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "the C edition of idempotency needs PostgreSQL 15 to 18"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"

#define function_aclcheck(function, role, mode) \
	object_aclcheck(ProcedureRelationId, function, role, mode)
#define schema_aclcheck(schema, role, mode) object_aclcheck(NamespaceRelationId, schema, role, mode)
#define index_needs_entry(index, which) \
	((which) == TU_All || ((which) == TU_Summarizing && (index)->rd_indam->amsummarizing))
#else
/* 15 leaves this empty, as it hides no symbols itself. */
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))

typedef bool TU_UpdateIndexes;
#define TU_All true

#define function_aclcheck(function, role, mode) pg_proc_aclcheck(function, role, mode)
#define schema_aclcheck(schema, role, mode) pg_namespace_aclcheck(schema, role, mode)
#define index_needs_entry(index, which) (which)
#endif

#if PG_VERSION_NUM >= 170000
#define TRANSACTION_TIME_LIMITS "statement_timeout", "transaction_timeout"
#define lock_is_held(tag, mode) LockHeldByMe(tag, mode, false)
#define backend_of_transaction(vxid) ProcNumberGetProc((vxid).procNumber)
#else
#define TRANSACTION_TIME_LIMITS "statement_timeout"
#define lock_is_held(tag, mode) LockHeldByMe(tag, mode)
#define backend_of_transaction(vxid) BackendIdGetProc((vxid).backendId)
#define index_insert_cleanup(index, info) ((void) 0)
#endif

#if PG_VERSION_NUM >= 170000
#define btree_search(index, table, key, leaf) _bt_search(index, table, key, leaf, BT_READ)
#elif PG_VERSION_NUM >= 160000
#define btree_search(index, table, key, leaf) _bt_search(index, table, key, leaf, BT_READ, NULL)
#else
#define btree_search(index, table, key, leaf) _bt_search(index, key, leaf, BT_READ, NULL)
#endif

/* The minor releases of May 2025 added this bit.  On an older server it reads as clear. */
#ifdef SYNC_STANDBY_DEFINED
#define sync_standbys_are_flagged() ((WalSndCtl->sync_standbys_status & SYNC_STANDBY_DEFINED) != 0)
#else
#define sync_standbys_are_flagged() false
#endif

#if PG_VERSION_NUM >= 180000
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)
#define primary_key_index(table) RelationGetPrimaryKeyIndex(table, false)
#define IDEM_NORETURN pg_noreturn
#else
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, nkeys, 0)
#define primary_key_index(table) RelationGetPrimaryKeyIndex(table)
#define IDEM_NORETURN pg_attribute_noreturn()
#endif

#endif
