/*
 * foreign.c
 *	  Telling whether an insert could reach a foreign table.
 *
 * Only the catalogs are read, so that a replay does not wait for a lock on a view.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_rewrite.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "api/foreign.h"
#include "compat.h"

static bool
has_foreign_partition(Oid table)
{
	Relation catalog = table_open(ForeignTableRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	bool found = false;
	HeapTuple entry;

	while (!found && (entry = systable_getnext(scan)) != NULL)
		found = list_member_oid(
			get_partition_ancestors(((Form_pg_foreign_table) GETSTRUCT(entry))->ftrelid), table);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

static List *
add_relations_of_rule(List *relations, Oid rule)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple entry;

	ScanKeyInit(&keys[0], Anum_pg_depend_classid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RewriteRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_objid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(rule));
	scan = systable_beginscan(catalog, DependDependerIndexId, true, NULL, 2, keys);
	while ((entry = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(entry);

		if (dependency->refclassid == RelationRelationId)
			relations = list_append_unique_oid(relations, dependency->refobjid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relations;
}

static List *
add_relations_of_view(List *relations, Oid view)
{
	Relation catalog = table_open(RewriteRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple entry;

	ScanKeyInit(&key, Anum_pg_rewrite_ev_class, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(view));
	scan = systable_beginscan(catalog, RewriteRelRulenameIndexId, true, NULL, 1, &key);
	while ((entry = systable_getnext(scan)) != NULL)
		relations = add_relations_of_rule(relations, ((Form_pg_rewrite) GETSTRUCT(entry))->oid);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relations;
}

/* Whether it is a foreign table, has one as a partition, or is a view that names either, at any
 * depth. */
bool
reaches_foreign_table(Oid relation)
{
	List *relations = list_make1_oid(relation);

	for (int i = 0; i < list_length(relations); i++)
	{
		Oid next = list_nth_oid(relations, i);
		char kind = get_rel_relkind(next);

		if (kind == RELKIND_FOREIGN_TABLE ||
			(kind == RELKIND_PARTITIONED_TABLE && has_foreign_partition(next)))
			return true;
		if (kind == RELKIND_VIEW)
			relations = add_relations_of_view(relations, next);
	}
	return false;
}
