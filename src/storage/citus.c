/*
 * citus.c
 *	  Refusing the set-ups under Citus in which a key could run twice.
 *
 * We read the key table directly.  If Citus manages it, we would see an empty
 * shell.  On a worker we would see that worker's own keys, which stay behind
 * when a shard moves.  Citus announces either change with an invalidation, so
 * its catalogs are read only after one.
 *
 * A key table on the coordinator is safe only for local work.  Where workers
 * have tables, the user must say that all guarded work is local.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_namespace.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "settings.h"
#include "storage/citus.h"

static uint64 invalidations = 1;
static uint64 permitted_at; /* the count of invalidations at the last check that passed */

static bool may_have_remote_work = true; /* anything has changed since citus_note_key looked */

static Oid checked_table;
static Oid local_group; /* Citus's catalog that says which node this is, if there is one */

static void
note_invalidation(Datum unused, Oid changed)
{
	may_have_remote_work = true;
	if (!OidIsValid(changed) || !OidIsValid(local_group) || changed == local_group ||
		changed == checked_table)
		invalidations++;
}

typedef enum Comparison
{
	EQUAL_TO,
	OTHER_THAN
} Comparison;

/* Whether one of Citus's catalogs has such a row.  The column has at most four bytes. */
static bool
catalog_has(const char *name, const char *column, Comparison comparison, uint32 value)
{
	Relation catalog =
		try_table_open(get_relname_relid(name, PG_CATALOG_NAMESPACE), AccessShareLock);
	bool found = false;
	SysScanDesc scan;
	HeapTuple row;

	if (catalog == NULL)
		return false;

	scan = systable_beginscan(catalog, InvalidOid, false, SnapshotSelf, 0, NULL);
	while (!found && (row = systable_getnext(scan)) != NULL)
	{
		bool isnull;
		Datum datum = heap_getattr(row, get_attnum(RelationGetRelid(catalog), column),
								   RelationGetDescr(catalog), &isnull);

		found = (DatumGetUInt32(datum) == value) == (comparison == EQUAL_TO);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* A sentence that says why the table cannot be used, or NULL. */
static const char *
find_objection(Relation table)
{
	Oid namesake;

	local_group = get_relname_relid("pg_dist_local_group", PG_CATALOG_NAMESPACE);
	if (!OidIsValid(local_group))
		return NULL;

	if (!catalog_has("pg_dist_local_group", "groupid", EQUAL_TO, 0))
		return "This server is a Citus worker, and its keys would not move with a shard.";

	/* Citus can turn the table into a shard, and give its name to a new one. */
	namesake = get_relname_relid("key_store", RelationGetNamespace(table));
	if (catalog_has("pg_dist_partition", "logicalrelid", EQUAL_TO, RelationGetRelid(table)) ||
		catalog_has("pg_dist_partition", "logicalrelid", EQUAL_TO, namesake))
		return "Citus manages the key table, and the library cannot see its shards.";
	return NULL;
}

/*
 * Returns true if the key table, which the caller has locked, may be used here.
 * Otherwise raises 0A000, or returns false if no_error.
 */
bool
citus_permits(Relation table, bool no_error)
{
	uint64 checked_at = invalidations;
	const char *objection;

	if (likely(permitted_at == invalidations && checked_table == RelationGetRelid(table)))
		return true;

	if (!OidIsValid(checked_table))
		CacheRegisterRelcacheCallback(note_invalidation, (Datum) 0);
	checked_table = RelationGetRelid(table);
	permitted_at = 0;

	objection = find_objection(table);
	if (objection == NULL)
		permitted_at = checked_at;
	else if (!no_error)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the C edition of idempotency cannot run in this Citus set-up"),
				errdetail_internal("%s", objection),
				errhint("Move to the portable edition, and call idempotency.distribute()."));
	return objection == NULL;
}

/* Whether this database has Citus, as of the last time that the key table was opened. */
bool
citus_is_installed(void)
{
	return OidIsValid(local_group);
}

/* Call this whenever a key is taken. */
void
citus_note_key(void)
{
	if (likely(!citus_is_installed()) || !setting_citus_warning || !may_have_remote_work)
		return;

	/* A reference table and a single shard have no method of partitioning, but a colocation group.
	 */
	may_have_remote_work = false;
	if (!catalog_has("pg_dist_node", "groupid", OTHER_THAN, 0) ||
		!(catalog_has("pg_dist_partition", "partmethod", OTHER_THAN, 'n') ||
		  catalog_has("pg_dist_partition", "colocationid", OTHER_THAN, 0)))
		return;

	may_have_remote_work = true;
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("idempotency keys do not commit atomically with work in distributed tables"),
		errdetail("The key table is only on the Citus coordinator."),
		errhint(
			"Use the portable edition and call idempotency.distribute(). If all guarded work is in local tables, set idempotency.citus_warning to off."));
}
