# A role with CREATE on the database installs the extension, and gains nothing by what it prepares.
use strict;
use warnings;

use IdemCatalog qw(describe_extension);
use IdemConnection;
use IdemTest qw(start_node wait_for require_old_releases);
use Test::More;

require_old_releases();

my $node = start_node('trusted');
my $superusers_install = describe_extension($node, 'postgres');

$node->safe_psql('postgres', <<'SQL');
CREATE ROLE keeper LOGIN;
CREATE ROLE "o'brien ""$$" LOGIN;
CREATE ROLE migrator LOGIN;
CREATE ROLE stranger LOGIN;
GRANT "o'brien ""$$" TO migrator;
CREATE DATABASE shop OWNER keeper;
GRANT CREATE ON DATABASE shop TO "o'brien ""$$";
SQL

sub connect_as { my ($role) = @_; return IdemConnection->new($node->connstr('shop') . " user=$role"); }

my ($keeper, $second_keeper, $migrator, $stranger, $superuser) =
  map { connect_as($_) } qw(keeper keeper migrator stranger), $node->safe_psql('postgres', 'SELECT current_user');
my $CREATE = 'CREATE EXTENSION idempotency';
my $SCHEMA_OWNER = "SELECT rolsuper FROM pg_namespace JOIN pg_roles ON pg_roles.oid = nspowner WHERE nspname = 'idempotency'";

$_->query('SET client_min_messages = warning') for $keeper, $superuser;

# Also removes the extension, and whatever a case has left of the schema.
sub is_as_superusers_install
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is_deeply(describe_extension($node, 'shop'), $superusers_install, "$name: the objects, owners and grants are the usual ones");
	return start_over();
}

sub start_over
{
	return $superuser->query('DROP EXTENSION IF EXISTS idempotency; DROP SCHEMA IF EXISTS idempotency CASCADE');
}

# What the role is told, which IdemConnection does not show.
sub messages
{
	my ($role, $sql) = @_;
	return ($node->psql('shop', $sql, extra_params => [ '--username', $role ]))[2];
}

is($stranger->rows_or_error($CREATE), '42501', 'a role without CREATE on the database cannot install');
is($keeper->rows_or_error("$CREATE VERSION '0.1.0'"), '42501', "the script of 0.1.0 is still a superuser's");
is($keeper->rows_or_error("$CREATE SCHEMA pg_catalog"), '42501', 'nothing is installed in pg_catalog');

is($keeper->query("$CREATE; SELECT idem_once('k'), idem_once('k')"), 't|f', 'the owner installs, and uses keys');
is($migrator->rows_or_error('DROP EXTENSION idempotency'), '42501', 'another role cannot drop the extension');
is($keeper->query("DROP EXTENSION idempotency; SELECT to_regnamespace('idempotency') IS NULL"), 't', 'the owner can');

$keeper->query("$CREATE; SELECT idem_once('k'); DROP SCHEMA public CASCADE; CREATE SCHEMA public");
is($keeper->query("$CREATE; SELECT idem_once('k')"), 't', 'it installs again after the schema public was reset, with no keys');
$keeper->query('GRANT USAGE ON SCHEMA public TO PUBLIC');
is_as_superusers_install('the owner');

$migrator->query(qq(SET ROLE "o'brien ""\$\$"; $CREATE SCHEMA public));
is($migrator->rows_or_error("SELECT idem_once('k')"), '42501', 'an installer that does not own the database gets no keys');
is($migrator->rows_or_error("DROP EXTENSION idempotency; $CREATE SCHEMA public; RESET ROLE"), '', 'it can drop the extension');
is_as_superusers_install('another role with CREATE');

$keeper->query("ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO stranger, PUBLIC") for qw(TABLES FUNCTIONS TYPES SCHEMAS);
$superuser->query("ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO keeper, PUBLIC") for qw(TABLES FUNCTIONS SCHEMAS);
$keeper->query($CREATE);
is_as_superusers_install('under default privileges');
$keeper->query("ALTER DEFAULT PRIVILEGES REVOKE ALL ON $_ FROM stranger, PUBLIC") for qw(TABLES SCHEMAS);
$superuser->query("ALTER DEFAULT PRIVILEGES REVOKE ALL ON $_ FROM keeper, PUBLIC") for qw(TABLES FUNCTIONS SCHEMAS);

is($keeper->rows_or_error('CREATE SCHEMA idempotency; CREATE EXTENSION IF NOT EXISTS idempotency'),
	'', 'a schema file may create the schema first, as Rails does');
is_as_superusers_install('over an empty schema');

like(messages('keeper', "CREATE SCHEMA idempotency; GRANT ALL ON SCHEMA idempotency TO stranger; $CREATE"),
	qr/WARNING: .*without its grants\nHINT: .*Grant USAGE/, 'the grants of such a schema go, with a warning');
is_as_superusers_install('over a schema with grants');

$keeper->query('CREATE SCHEMA idempotency');
like(messages('migrator', "$CREATE SCHEMA public"), qr/ERROR: .*belongs to role keeper\nHINT: /, "another role's schema is left alone");
$superuser->query($CREATE);
is_as_superusers_install("a superuser over the owner's schema");

for my $schema_owner ($keeper, $superuser)
{
	for my $object ('TABLE idempotency.key_store ()', 'FUNCTION idempotency.f() RETURNS int RETURN 1')
	{
		$schema_owner->query("CREATE SCHEMA idempotency; CREATE $object");
		like(messages('keeper', $CREATE), qr/ERROR: .*is not empty\nHINT: +Rename or drop/, "a schema with $object is left alone");
		start_over();
	}
}

for my $object ('TYPE idem_result AS (outcome text)', 'FUNCTION idem_health() RETURNS int RETURN 1')
{
	like($keeper->rows_or_error("BEGIN; CREATE $object; $CREATE"), qr/\A427(10|23)\z/, "$object is not adopted");
	$keeper->query('ROLLBACK');
}

# With the functions in the schema idempotency too, it cannot be created anew.
$keeper->query('CREATE SCHEMA idempotency; GRANT CREATE ON SCHEMA idempotency TO stranger');
like(messages('keeper', "$CREATE SCHEMA idempotency"), qr/ERROR: .*has grants.*\nHINT: +Revoke/, 'as their home, it must have no grants');
$keeper->query("REVOKE ALL ON SCHEMA idempotency FROM stranger; $CREATE SCHEMA idempotency");
is($keeper->query("SELECT idempotency.idem_once('k'), ($SCHEMA_OWNER)"), 't|t', 'it then passes to a superuser');
is($keeper->rows_or_error($_), '42501', "so its creator cannot $_")
  for 'CREATE TABLE idempotency.other ()', 'ALTER SCHEMA idempotency RENAME TO former';
is($keeper->query("DROP EXTENSION idempotency; $CREATE SCHEMA idempotency; SELECT idempotency.idem_once('k')"),
	't', 'but can install in it again');

# The superuser's schema stays in the snapshot, while the name passes to one of the owner's.
$keeper->query('DROP EXTENSION idempotency; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
start_over();
$second_keeper->query('CREATE SCHEMA idempotency');
is($keeper->rows_or_error($CREATE), '40001', 'an old snapshot does not hide who owns the schema');
$keeper->query('ROLLBACK');

# A table that is committed while the script runs, and so after it has looked.
$second_keeper->query('BEGIN; CREATE TABLE idempotency.late ()');
$keeper->ask($CREATE);
wait_for($node, 'SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)', 'the install waits for a user of the schema');
$second_keeper->query('COMMIT');
is(eval { $keeper->answer } // $@, "2BP01\n", 'and then spares its table');
start_over();

$keeper->query("BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE SCHEMA idempotency; $CREATE; COMMIT");
is_as_superusers_install('in one serializable transaction');

$_->hang_up for $keeper, $second_keeper, $migrator, $stranger, $superuser;
done_testing();
