/*
 * rights.c
 *	  Who may use keys: roles that were granted USAGE on the table's schema.
 */
#include "postgres.h"

#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "api/rights.h"
#include "storage/keytable.h"

/* The server's own check would let pg_read_all_data and pg_write_all_data through. */
static bool
was_granted_usage(Oid schema, Oid role)
{
	HeapTuple tuple = SearchSysCache1(NAMESPACEOID, ObjectIdGetDatum(schema));
	Oid owner;
	Datum acl;
	bool isnull;
	bool granted;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("schema with OID %u does not exist", schema));

	owner = ((Form_pg_namespace) GETSTRUCT(tuple))->nspowner;
	acl = SysCacheGetAttr(NAMESPACEOID, tuple, Anum_pg_namespace_nspacl, &isnull);
	granted = aclmask(isnull ? acldefault(OBJECT_SCHEMA, owner) : DatumGetAclP(acl), role, owner,
					  ACL_USAGE, ACLMASK_ANY) != 0;
	ReleaseSysCache(tuple);
	return granted;
}

/* Raises an error unless the current user may use keys. */
void
rights_check(void)
{
	Oid role = GetUserId();
	Oid schema = keytable_schema();

	if (!superuser_arg(role) && !was_granted_usage(schema, role))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied to use idempotency keys"),
			errhint(
				"Grant USAGE on the schema %s only to a service's own role, because it opens the keys of every scope. For the roles of end users, follow the recipe examples/recipes/end_users.sql.",
				quote_identifier(get_namespace_name(schema))));
}
