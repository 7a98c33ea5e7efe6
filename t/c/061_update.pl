# An updated installation is the same as a fresh one, and keeps what users have granted.
use strict;
use warnings;

use Digest::SHA qw(sha256_hex);
use IdemCatalog qw(describe_extension);
use IdemConnection;
use IdemTest qw(start_node require_old_releases);
use PostgreSQL::Test::Utils;
use Test::More;

require_old_releases();

my %RELEASED = (
	'idempotency--0.1.0--0.2.0.sql' => 'b0f6e774e0360a730e4c309c6cd38884d1b9bbd5553324f39f5cec97e53bafc5',
	'idempotency--0.2.0--0.3.0.sql' => 'a83e288959f043e1c5279c63586fc21f32467cffa3a07d21fa9c892837fef3f0');

is(sha256_hex(slurp_file("sql/install/$_")), $RELEASED{$_}, "$_ is as it was released") for sort keys %RELEASED;

my $node = start_node('update');
my $CREATE_OLD = "CREATE EXTENSION idempotency VERSION '0.1.0'";
my $CREATE_LAST = "CREATE EXTENSION idempotency VERSION '0.3.0'";
my $UPDATE = 'ALTER EXTENSION idempotency UPDATE';

$node->safe_psql('postgres', <<'SQL');
CREATE ROLE "The ""Admin""" SUPERUSER;
CREATE ROLE keeper LOGIN;
CREATE ROLE backup;
CREATE ROLE app;
SQL

my $database_count = 0;

# Returns the name of a new database, in which a superuser has run the commands.
sub database_after
{
	my @commands = @_;
	my $database = 'shop' . ++$database_count;

	$node->safe_psql('postgres', "CREATE DATABASE $database OWNER keeper");
	$node->safe_psql($database, join ";\n", @commands);
	return $database;
}

my $GRANTS = <<'SQL';
SET ROLE keeper;
GRANT USAGE ON SCHEMA idempotency TO app, backup;
GRANT SELECT ON idempotency.key_store TO backup;
GRANT SELECT ON idempotency.keys TO app;
GRANT EXECUTE ON FUNCTION idem_purge TO app;
RESET ROLE
SQL

# For each case, what comes before the install and what comes after it.
my %CASES = (
	'by default' => [ '', '' ],
	'in another schema' => [ 'CREATE SCHEMA "Other Place"; SET search_path = "Other Place"', '' ],
	'in the schema idempotency' => [ 'CREATE SCHEMA idempotency; SET search_path = idempotency', '' ],
	'under default privileges' =>
	  [ join(';', map { "ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO app, PUBLIC" } qw(TABLES FUNCTIONS SCHEMAS)), '' ],
	'with no default for PUBLIC' => [ 'ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC', '' ],
	'by a second superuser' => [ 'SET ROLE "The ""Admin"""', '' ],
	"with users' grants" => [ '', $GRANTS ]);

for my $case (sort keys %CASES)
{
	my ($before, $after) = @{ $CASES{$case} };
	my $fresh = describe_extension($node, database_after($before, 'CREATE EXTENSION idempotency', $after));

	is_deeply(describe_extension($node, database_after($before, $_, $after, $UPDATE)),
		$fresh, "$case, an update after $_ ends as a fresh install does")
	  for $CREATE_OLD, $CREATE_LAST;
}

my $granted = database_after('CREATE ROLE retired', $CREATE_OLD, 'GRANT SELECT ON idempotency.key_store TO retired', $UPDATE);
command_like([ 'pg_dump', '--schema-only', $node->connstr($granted) ],
	qr/^GRANT SELECT ON TABLE idempotency\.key_store TO retired;/m, 'a dump still has a grant from before the update');
is($node->psql($granted, 'REVOKE ALL ON idempotency.key_store FROM retired; DROP ROLE retired'),
	0, 'and nothing holds on to its role once it is revoked');

my $clashing = database_after($CREATE_OLD, 'CREATE FUNCTION idem_holder(int) RETURNS int RETURN 1');
like(($node->psql($clashing, $UPDATE))[2], qr/idem_holder\(integer\) has a name .*\nHINT: +Rename/,
	"a user's function with one of the new names stops the update");

my $keeper = IdemConnection->new($node->connstr($clashing) . ' user=keeper');
is($keeper->rows_or_error($UPDATE), '42501', "the database's owner cannot update a superuser's extension");
$keeper->hang_up;

# No superuser can install 0.1.0 on a role's behalf, but the role may have been one at the time.
my $demoted = database_after('ALTER ROLE keeper SUPERUSER; SET ROLE keeper', $CREATE_OLD, 'ALTER ROLE keeper NOSUPERUSER');
$node->safe_psql($demoted, 'CREATE TABLE key_store (secret text)');
$keeper = IdemConnection->new($node->connstr($demoted) . ' user=keeper');
$keeper->query(<<"SQL");
ALTER SCHEMA idempotency RENAME TO former;
ALTER SCHEMA public RENAME TO idempotency;
$UPDATE
SQL
is($keeper->query(<<'SQL'), 't', 'a role that owns the extension updates it, and the new functions are not its own');
SELECT bool_and(rolsuper) FROM pg_proc JOIN pg_roles ON pg_roles.oid = proowner
WHERE proname IN ('idem_recover', 'idem_redact', 'idem_holder', 'idem_health')
SQL
is($keeper->rows_or_error('INSERT INTO idempotency.key_store DEFAULT VALUES'),
	'42501', "it gains no right on another table that it has put under the key table's name");
$keeper->hang_up;

# Since 0.2.0 the extension's owner need be no superuser.
my $trusted = database_after('SET ROLE keeper', "CREATE EXTENSION idempotency VERSION '0.2.0'");
$keeper = IdemConnection->new($node->connstr($trusted) . ' user=keeper');
for my $arguments ('integer', 'text, regclass, jsonb, text, interval, interval, timestamptz, text[]')
{
	is($keeper->rows_or_error("BEGIN; CREATE FUNCTION idem_insert($arguments) RETURNS int RETURN 1; $UPDATE"),
		'42723', "the owner's idem_insert($arguments) is not adopted");
	$keeper->query('ROLLBACK');
}
$keeper->query(<<"SQL");
CREATE TABLE pg_temp.pg_proc (LIKE pg_catalog.pg_extension);
CREATE FUNCTION format(text, regprocedure, regrole) RETURNS text RETURN 'ALTER ROLE keeper SUPERUSER';
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app;
SQL
$node->safe_psql($trusted, 'ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app');
$keeper->query($UPDATE);
is_deeply(describe_extension($node, $trusted), describe_extension($node, 'postgres'),
	"the owner's update uses none of its objects, and gives it nothing");
$keeper->hang_up;

done_testing();
