# A database whose owner is no superuser and has granted rights on, as one that gets moved would be.
package IdemGrants;

use strict;
use warnings;

use Exporter 'import';
use IdemConnection;
use IdemTest qw(create_payments);
use Test::More;

our @EXPORT_OK = qw(@SCHEMAS create_roles create_shop as_role check_grants);

# For WITH SCHEMA: the default, the one that the extension has for its table, and one of the user's.
our @SCHEMAS = qw(public idempotency guard);
my $SEARCH_PATH = join ',', @SCHEMAS;

sub create_roles
{
	my ($node) = @_;

	$node->safe_psql('postgres', join '', map { "CREATE ROLE $_ LOGIN;" } qw(keeper app auditor stranger));
	return;
}

# A connection string. Whatever the extension's schema, its functions need no qualifying.
sub as_role
{
	my ($node, $database, $role) = @_;
	return $node->connstr($database) . " user=$role options=-csearch_path=$SEARCH_PATH";
}

# create_shop(node, database, the extension's schema)
sub create_shop
{
	my ($node, $database, $schema) = @_;

	$node->safe_psql('postgres', "CREATE DATABASE $database OWNER keeper");
	$node->safe_psql($database, <<"SQL");
CREATE SCHEMA guard AUTHORIZATION pg_database_owner;
GRANT USAGE ON SCHEMA guard TO PUBLIC;
CREATE SCHEMA IF NOT EXISTS $schema;
CREATE EXTENSION idempotency WITH SCHEMA $schema;
SQL
	{
		local $ENV{PGOPTIONS} = "-c role=keeper -c search_path=$SEARCH_PATH";
		create_payments($node, $database);
		$node->safe_psql($database, <<'SQL');
GRANT USAGE ON SCHEMA idempotency TO app, auditor;
GRANT SELECT, INSERT ON payments TO app;
GRANT SELECT ON idempotency.keys TO auditor;
GRANT EXECUTE ON FUNCTION idem_stats TO auditor;
SQL
	}
	return;
}

# For each statement, the roles that may run it.
my %ALLOWED = (
	"SELECT idem_lookup('paid')" => 'keeper app auditor',
	'SELECT FROM idempotency.keys' => 'keeper auditor',
	'SELECT idem_stats()' => 'keeper auditor',
	'SELECT idem_purge()' => 'keeper',
	'DELETE FROM idempotency.keys WHERE false' => 'keeper',
	'SELECT FROM idempotency.key_store' => 'keeper',
	'DELETE FROM idempotency.key_store WHERE false' => '');

# check_grants(node, database, test name)
sub check_grants
{
	my ($node, $database, $name) = @_;
	my %allowed = map { $_ => [] } keys %ALLOWED;

	for my $role (qw(keeper app auditor stranger))
	{
		my $db = IdemConnection->new(as_role($node, $database, $role));

		for my $sql (keys %ALLOWED)
		{
			my $error = eval { $db->query($sql); '' } // $@;

			# A schema that a role may not use is left out of its path, with the functions in it.
			die "$role: $sql: $error" if $error !~ /^(|42501|42883)$/;
			push @{ $allowed{$sql} }, $role unless $error;
		}
		$db->hang_up;
	}

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is_deeply({ map { $_ => "@{ $allowed{$_} }" } keys %allowed }, \%ALLOWED, "$name: each role has its rights, and no more");

	# A grant that came back with another grantor would outlive this, silently.
	is( $node->safe_psql('postgres', <<'SQL', connstr => as_role($node, $database, 'keeper')), 'f', "$name: the owner can revoke them");
BEGIN;
REVOKE USAGE ON SCHEMA idempotency FROM app;
REVOKE SELECT ON idempotency.keys FROM auditor;
SELECT has_schema_privilege('app', 'idempotency', 'USAGE') OR has_table_privilege('auditor', 'idempotency.keys', 'SELECT');
ROLLBACK;
SQL
	return;
}

1;
