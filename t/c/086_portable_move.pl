# A database moves between the editions with its keys, tokens, grants and the objects that use them.
use strict;
use warnings;

use IdemTest qw(portable_script wait_for require_old_releases);
use PortableTest qw(start_host include_script as_role error_of connect_as store_keys check_keys);
use PostgreSQL::Test::Utils;
use Test::More;

require_old_releases();

my $node = start_host('host');
my $superuser = $node->safe_psql('shop', 'SELECT user');
my $folder = PostgreSQL::Test::Utils::tempdir();
my %script = map { $_ => include_script("--$_") } qw(to-c from-c);

my $user_objects = <<'SQL';
GRANT USAGE ON SCHEMA idempotency TO app;
GRANT SELECT ON idempotency.keys TO app;
GRANT EXECUTE ON FUNCTION idem_purge TO app;
CREATE FUNCTION public.find(key text) RETURNS idem_result RETURN idem_lookup(key);
CREATE VIEW public.report AS SELECT status, (idem_lookup(key, scope)).attempt FROM idempotency.keys WHERE key = 'leased';
CREATE TABLE public.audit AS SELECT idem_lookup('none') AS result;
GRANT SELECT ON public.report, public.audit TO app;
SQL

sub check_all
{
	my ($database, $token, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	check_keys($node, $database, $token, $name);
	is( as_role($node, 'app', <<'SQL', $database), "in_progress|in_progress|1|absent|103|0", "$name: the user's objects and grants work");
SELECT (find('leased')).outcome, report.*, (result).outcome, (SELECT count(*) FROM idempotency.keys), idem_purge()
FROM report, audit
SQL
	like(error_of($node, 'app', "SELECT idem_redact('')", $database), qr/42501/, "$name: and there is no other grant");
	return;
}

# Dumps and restores as admin, who is no superuser.
sub copy_database
{
	my ($source, $target) = @_;

	$node->command_ok([ 'pg_dump', '-U', 'admin', '-f', "$folder/$target", $source ], "admin dumps $source");
	as_role($node, 'admin', "CREATE DATABASE $target");
	is(error_of($node, 'admin', "\\i $folder/$target", $target), '', "and restores it as $target");
	return;
}

# All that the catalogs say about the extension, apart from users' grants.
sub describe_extension
{
	my ($database) = @_;

	return $node->safe_psql($database, <<'SQL');
SELECT extnamespace::regnamespace, extversion, extconfig::regclass[], extcondition FROM pg_extension WHERE extname = 'idempotency';
SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
       (SELECT pg_get_functiondef(oid) || proowner::regrole FROM pg_proc WHERE (tableoid, oid) = (classid, objid)),
       (SELECT concat(relowner::regrole, reloptions, pg_get_viewdef(oid)) FROM pg_class WHERE (tableoid, oid) = (classid, objid)),
       ARRAY(SELECT unnest(initprivs)::text FROM pg_init_privs WHERE (classoid, objoid) = (classid, objid) ORDER BY 1)
FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'idempotency') ORDER BY 1;
SELECT nspowner::regrole, (SELECT count(*) FROM pg_proc WHERE pronamespace = pg_namespace.oid)
FROM pg_namespace WHERE nspname LIKE 'idempotency%';
SELECT attname, atttypid, attcollation, attnotnull, attstorage FROM pg_attribute
WHERE attrelid = 'idempotency.key_store'::regclass ORDER BY attnum;
SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = 'idempotency.key_store'::regclass ORDER BY 1;
SELECT count(*) FROM pg_trigger;
SQL
}

my $signatures = <<'SQL';
SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid), provolatile, proparallel, proisstrict
FROM pg_proc WHERE proname LIKE 'idem\_%' ORDER BY 1
SQL

as_role($node, 'admin', "CREATE DATABASE $_") for qw(native inside native_inside);
$node->safe_psql('native', 'CREATE EXTENSION idempotency');
like(error_of($node, 'admin', portable_script(), 'native'),
	qr/55000: this database has the C edition.*--from-c/s, 'the script refuses a database that has the C edition');

# From a hosted service to one's own server.
as_role($node, 'admin', portable_script() . $user_objects);
is($node->safe_psql('shop', $signatures), $node->safe_psql('native', $signatures), 'the editions declare the same functions');
my $token = store_keys($node, 'shop');

like(error_of($node, 'admin', $script{'to-c'}), qr/42501: only a superuser/, 'the move takes a superuser');
like(error_of($node, $superuser, "BEGIN; CREATE INDEX mine ON idempotency.key_store (lower(key)); $script{'to-c'}"),
	qr/55000.*They are: index idempotency.mine/s, "and refuses to adopt the installer's code");
my $overload = 'CREATE FUNCTION idem_once(uuid) RETURNS name SECURITY DEFINER RETURN current_user';
like(error_of($node, $superuser, "BEGIN; SET ROLE admin; $overload; RESET ROLE; $script{'to-c'}"),
	qr/42723: function public.idem_once\(uuid\)/, 'or an overload');

# An upgrade under load leaves this function of the last release, which the move must drop too.
as_role($node, 'admin', 'CREATE FUNCTION idempotency.warn_of_saved_cursor(text, text) RETURNS void BEGIN ATOMIC END');

my $client = connect_as($node, 'app');
my $mover = connect_as($node, $superuser);
$client->query("BEGIN; SELECT idem_begin('open')");
$mover->query('SET client_min_messages = warning');
$mover->ask($script{'to-c'});
wait_for($node, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted', 'the move waits for an open request');
$client->query("SELECT idem_finish('open'); COMMIT");
is(eval { $mover->answer } // $@, '', 'and then goes through');
is($client->query("SELECT outcome FROM idem_begin('open')"), 'replay', "the request's connection goes on in the C edition");
is(describe_extension('shop'), describe_extension('native'), 'the extension is as CREATE EXTENSION makes it');
as_role($node, 'admin', "DELETE FROM idempotency.keys WHERE key = 'open'");
check_all('shop', $token, 'in the C edition');
is( as_role($node, 'admin', "BEGIN; REVOKE USAGE ON SCHEMA idempotency FROM app; SELECT has_schema_privilege('app', 'idempotency', 'USAGE')"),
	'f', "the database's owner can still revoke its grant");
$node->command_like([ 'pg_dump', '-U', 'admin', 'shop' ],
	qr/CREATE EXTENSION.*event-100.*GRANT USAGE ON SCHEMA idempotency TO app/s, 'a dump has the keys and the grants');

# And back.
is(eval { $mover->query($script{'from-c'}) } // $@, '', 'the database moves back');
is($client->query("SELECT idem_once('event-1', '1'), idempotency.portable_version() > '0'"),
	'f|t', 'the connection goes on in the portable edition');
$_->hang_up for $client, $mover;
check_all('shop', $token, 'back in the portable edition');

# From the first release of the C edition to a hosted service.
as_role($node, 'admin', 'CREATE DATABASE released');
$node->safe_psql('released', "CREATE EXTENSION idempotency VERSION '0.1.0'");
as_role($node, 'admin', $user_objects, 'released');
$token = store_keys($node, 'released');
is(error_of($node, $superuser, $script{'from-c'}, 'released'), '', 'version 0.1.0 moves to the portable edition');
is( $node->safe_psql('released', <<'SQL'), 'admin|f', "every function is the database owner's, and none is in C");
SELECT DISTINCT proowner::regrole, probin IS NOT NULL FROM pg_proc WHERE oid >= 16384
SQL
copy_database('released', 'hosted');
check_all('hosted', $token, 'on a hosted service');

# With the functions in the edition's own schema, and an installer that does not own the database.
$node->safe_psql('inside', <<'SQL');
CREATE ROLE migrator LOGIN;
GRANT CREATE ON DATABASE inside TO migrator;
GRANT CREATE ON SCHEMA public TO migrator;
ALTER DATABASE inside SET search_path = idempotency, public;
SQL
as_role($node, 'migrator', 'CREATE SCHEMA idempotency;' . portable_script() . $user_objects, 'inside');
$token = store_keys($node, 'inside');
$node->safe_psql('inside', $script{'to-c'});
$node->safe_psql('native_inside', 'CREATE SCHEMA idempotency; CREATE EXTENSION idempotency WITH SCHEMA idempotency');
$node->safe_psql('native_inside', 'ALTER DATABASE native_inside SET search_path = idempotency, public');
is(describe_extension('inside'), describe_extension('native_inside'), 'the extension is as if created in that schema');
is(as_role($node, 'migrator', "SELECT (idem_lookup('leased')).outcome, idem_purge()", 'inside'),
	'in_progress|0', 'the installer keeps its rights');
is(as_role($node, 'app', "SELECT outcome FROM idem_begin('event-1', '1')", 'inside'), 'replay', 'and so does app');
$node->safe_psql('inside', $script{'from-c'});
is(as_role($node, 'app', "SELECT (find('leased')).outcome", 'inside'), 'in_progress', 'that database moves back too');

done_testing();
