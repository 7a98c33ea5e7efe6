# The script of the portable edition installs and upgrades, as a role that is no superuser.
use strict;
use warnings;

use IdemTest qw(portable_script wait_for);
use Markdown qw(sql_blocks);
use PortableTest qw(start_host create_hosted_database include_script later_script $LATER_CHANGES
  as_role error_of connect_as store_keys check_keys);
use Test::More;

my $node = start_host('host');
my $script = portable_script();
my $version = ($script =~ /edition of idempotency ([0-9.]+[0-9])/)[0];
my $objects = <<'SQL';
SELECT oid, oid::regprocedure, proowner::regrole, proacl, md5(pg_get_functiondef(oid)) FROM pg_proc
WHERE pronamespace::regnamespace::text IN ('public', 'idempotency') ORDER BY 1;
SELECT oid, relname, relacl FROM pg_class WHERE relnamespace = 'idempotency'::regnamespace ORDER BY 1;
SELECT nspacl FROM pg_namespace WHERE nspname = 'idempotency';
SQL

is($node->safe_psql('shop', "SELECT count(*) FROM pg_available_extensions WHERE name = 'idempotency'"),
	0, 'the server has never seen the library');

# What psql, Knex, JDBC, psycopg, SQLAlchemy and Flyway look for. Alembic also expands tabs.
for my $options ([], ['--tle'], ['--from-c'], ['--to-c'])
{
	is_deeply([ portable_script(@$options) =~ /^(\s*\\.*|.*(?:[?%\t]|(?<![:\w]):[\w\$]|\\:|\$\{).*)$/mg ],
		[], "the script @$options has no psql command and no placeholder");
}

is( as_role($node, 'admin', "BEGIN; $script ROLLBACK; SELECT to_regnamespace('idempotency') IS NULL"),
	't', 'it stays inside the transaction of a migration tool');
is(error_of($node, 'admin', <<"SQL"), '', 'it runs inside a SECURITY DEFINER function');
BEGIN;
CREATE FUNCTION migrate(text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN EXECUTE \$1; END';
SELECT migrate(\$migration\$ $script \$migration\$);
ROLLBACK;
SQL
is(error_of($node, 'admin', $script), '', 'it installs without a warning');
is(as_role($node, 'admin', 'SELECT idempotency.portable_version()'), $version, 'and stores its version');

# The page's first steps, as a reader takes them.
my @steps = grep { $_->{heading} eq 'Install' } sql_blocks('docs/portable.md');
ok(@steps > 0, 'the page has steps');
is(error_of($node, 'admin', $_->{sql}), '', 'a step of the page runs') for @steps;
my $token = store_keys($node, 'shop');

as_role($node, 'admin', <<'SQL');
GRANT EXECUTE ON FUNCTION idem_purge TO app;
GRANT EXECUTE ON FUNCTION idem_health TO PUBLIC;
GRANT SELECT ON idempotency.keys TO app;
CREATE FUNCTION idem_once(number bigint) RETURNS boolean RETURN idem_once(number::text);
SQL
my $before = as_role($node, 'admin', $objects);
my $client = connect_as($node, 'app');
$client->query("BEGIN; SELECT idem_begin('open')");
as_role($node, 'admin', "SET lock_timeout = '1min'; $script");
is($client->query("SELECT outcome FROM idem_finish('open'); COMMIT"), 'new', 'a second run holds up no request');
$client->hang_up;
is(as_role($node, 'admin', $objects), $before, 'and changes no object and no grant');

# An earlier version, which lacks one function and has another body for a second. It has also closed
# functions to all, as 0.2.0 did under Knex.
as_role($node, 'admin', <<'SQL');
CREATE OR REPLACE FUNCTION idempotency.portable_version() RETURNS text RETURN '0.2.0';
REVOKE ALL ON FUNCTION idem_begin, idempotency.finish FROM PUBLIC;
CREATE OR REPLACE FUNCTION idem_once(key text, request jsonb = NULL, scope text = '', ttl interval = NULL,
                                     issued_at timestamptz = NULL) RETURNS boolean RETURN true;
DROP FUNCTION idem_redact;
SQL
$node->safe_psql('shop', 'CREATE ROLE deployer LOGIN IN ROLE admin');
is( as_role($node, 'deployer', "BEGIN; $script SELECT current_user, current_setting('search_path'); COMMIT"),
	'deployer|"$user", public', 'an upgrade by a member leaves its role and search_path as they were');
is( as_role($node, 'admin', "SELECT idempotency.portable_version(), proowner::regrole, proacl FROM pg_proc WHERE proname = 'idem_redact'"),
	"$version|admin|{admin=X/admin}", 'a new function belongs to the installer alone');
check_keys($node, 'shop', $token, 'after an upgrade');

like(error_of($node, $_, $script), qr/42501: idempotency was installed by role admin/, "$_ cannot upgrade")
  for 'app', $node->safe_psql('shop', 'SELECT user');

is(as_role($node, 'admin', later_script() x 2 . $LATER_CHANGES), 't', 'the steps of later versions run in order, and once');
check_keys($node, 'shop', $token, 'after those steps');
$before = as_role($node, 'admin', $objects);
like(error_of($node, 'admin', $script), qr/55000: idempotency 10.0.0 is installed/, 'a downgrade is refused');
is(as_role($node, 'admin', $objects), $before, 'and changes nothing');

# As in "prisma migrate reset".
create_hosted_database($node, 'reset');
as_role($node, 'admin', "$script GRANT USAGE ON SCHEMA idempotency TO app", 'reset');
$token = store_keys($node, 'reset');
as_role($node, 'admin', 'DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC', 'reset');
like(error_of($node, 'admin', $script, 'reset'), qr/\AWARNING: .*keys are kept\nHINT: .*DELETE FROM idempotency.keys;\z/,
	'it installs after the schema of its functions was dropped');
check_keys($node, 'reset', $token, 'after that');
like(error_of($node, 'anon', 'SELECT idem_purge()', 'reset'), qr/42501/, 'and the new functions are closed');

create_hosted_database($node, 'other');
my %obstacles = (
	'CREATE FUNCTION idem_begin(text) RETURNS boolean RETURN true' => qr/42723: function public.idem_begin\(text\)/,
	"SET search_path = ''" => qr/3F000: no schema has been selected/,
	'CREATE SCHEMA idempotency AUTHORIZATION anon' => qr/42501: schema "idempotency" exists and belongs to role anon/);
for my $obstacle (sort keys %obstacles)
{
	my (undef, undef, $stderr) =
	  $node->psql('other', "\\set VERBOSITY verbose\nBEGIN; $obstacle; SET ROLE admin; $script");
	like($stderr, $obstacles{$obstacle}, "it is refused after $obstacle");
}

for my $schema (q{"It's $$ here"}, 'idempotency')
{
	is( as_role($node, 'admin', <<"SQL", 'other'), "t\nreplay", "the functions can go into $schema");
BEGIN;
CREATE SCHEMA $schema;
SET LOCAL search_path = $schema;
$script
SET LOCAL search_path = public, $schema;
$script
SET LOCAL search_path = public;
SELECT $schema.idem_once('k') AND to_regproc('idem_once') IS NULL;
SELECT outcome FROM $schema.idem_call('k', 'echo');
ROLLBACK;
SQL
}

like(
	error_of($node, 'admin', "BEGIN; CREATE SCHEMA t1; CREATE SCHEMA t2; SET search_path = t1, public; $script"
		  . "SET search_path = t2, public; $script", 'other'),
	qr/55000: idempotency is installed in schema "t1".*HINT: .*Add that schema/s, 'a second schema is refused with the cure');

# Two instances of an application run their migrations at once.
my @instances = map { connect_as($node, 'admin', 'other') } 1 .. 2;
$instances[0]->query('BEGIN; ' . include_script() . 'GRANT USAGE ON SCHEMA idempotency TO app');
$instances[1]->ask(include_script());
wait_for($node, "SELECT count(*) = 1 FROM pg_locks WHERE NOT granted", 'the second run waits for the first');
$instances[0]->query('COMMIT');
is(eval { $instances[1]->answer } // $@, '', 'and then passes');
$_->hang_up for @instances;
is(error_of($node, 'app', "SELECT idem_once('k')", 'other'), '', "and keeps the first one's grant");

my ($removal) = grep { $_->{heading} eq 'Upgrade or remove' } sql_blocks('docs/portable.md');
as_role($node, 'admin', "$removal->{sql} DROP FUNCTION echo", 'other');
is( as_role($node, 'admin', "SELECT count(*) FROM pg_depend WHERE refobjid = 'public'::regnamespace", 'other'),
	0, 'the documented removal leaves nothing');

done_testing();
