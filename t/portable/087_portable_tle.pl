# The portable edition as an extension of pg_tle. It runs where PG_CONFIG names a server that has it.
use strict;
use warnings;

use IdemTest qw(portable_script);
use PortableTest qw(start_host later_script $LATER_CHANGES as_role error_of store_keys check_keys);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_host('host');
plan skip_all => 'this server has no pg_tle'
  unless $node->safe_psql('shop', "SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_tle'");

my $script = portable_script('--tle');
my $version = ($script =~ /edition of idempotency ([0-9.]+[0-9])/)[0];
like(error_of($node, 'admin', $script), qr/55000: this database does not have the extension pg_tle/, 'it needs pg_tle');

$node->append_conf('postgresql.conf', 'shared_preload_libraries = pg_tle');
$node->restart;
$node->safe_psql('shop', 'CREATE EXTENSION pg_tle; GRANT pgtle_admin TO admin');

# An earlier version is the same code under another number.
as_role($node, 'admin', ($script =~ s/\Q$version\E/0.1.9/gr) . <<'SQL');
CREATE EXTENSION idempotency;
GRANT USAGE ON SCHEMA idempotency TO app;
GRANT EXECUTE ON FUNCTION idem_purge TO app;
SQL
my $token = store_keys($node, 'shop');
check_keys($node, 'shop', $token, 'as an extension');
like(error_of($node, 'anon', $_), qr/42501/, "default privileges do not open: $_")
  for 'SELECT idem_purge()', 'TABLE idempotency.keys';
like(error_of($node, 'admin', portable_script()), qr/55000.*--tle/s, 'the plain script is refused');
is(as_role($node, 'admin', <<'SQL'), 'echo', "every function but the test's is in the extension, which linters skip");
SELECT proname FROM pg_proc WHERE pronamespace::regnamespace::text IN ('public', 'idempotency')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = pg_proc.oid AND deptype = 'e')
SQL

is( as_role($node, 'admin', "$script $script ALTER EXTENSION idempotency UPDATE; SELECT idempotency.portable_version()"),
	$version, 'the script registers an update, and can run twice');
check_keys($node, 'shop', $token, 'after the update');

is( as_role($node, 'admin', 'BEGIN;' . later_script('--tle') . "ALTER EXTENSION idempotency UPDATE; $LATER_CHANGES; ROLLBACK"),
	't', 'an update runs the steps of later versions');

my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
$node->command_ok([ 'pg_dump', '-f', $dump, 'shop' ], 'the database is dumped');
as_role($node, 'admin', 'CREATE DATABASE restored');
$node->safe_psql('restored', "\\i $dump");
check_keys($node, 'restored', $token, 'after a restore');
is(as_role($node, 'app', 'SELECT idem_purge()', 'restored'), 0, 'a grant from before the update is restored too');

is( as_role($node, 'admin', "BEGIN; DROP EXTENSION idempotency; SELECT to_regnamespace('idempotency') IS NULL; ROLLBACK"),
	't', 'DROP EXTENSION removes it');

is( as_role($node, 'admin', portable_script('--from-c') . "SELECT count(*) FROM pg_extension WHERE extname = 'idempotency'"),
	0, 'the edition can be freed from pg_tle');
check_keys($node, 'shop', $token, 'without pg_tle');

done_testing();
