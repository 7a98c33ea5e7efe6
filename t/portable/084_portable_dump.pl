# A role that is no superuser dumps and restores the portable edition, with its keys and grants.
use strict;
use warnings;

use IdemTest qw(portable_script);
use PortableTest qw(start_host create_hosted_database as_role error_of store_keys check_keys);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_host('host');
my $folder = PostgreSQL::Test::Utils::tempdir();
my $script = portable_script();

as_role($node, 'admin', "$script GRANT USAGE ON SCHEMA idempotency TO app");
my $token = store_keys($node, 'shop');
$node->safe_psql('shop', 'CREATE ROLE backup LOGIN IN ROLE pg_read_all_data');

$node->command_ok([ 'pg_dump', '-U', 'admin', '-f', "$folder/plain", 'shop' ], 'the installer dumps');
$node->command_ok([ 'pg_dump', '-U', 'backup', '-Fc', '-f', "$folder/custom", 'shop' ], 'and so does a backup role');

sub restore
{
	my ($database, @options) = @_;
	return $node->command_ok([ 'pg_restore', '-U', 'admin', '--exit-on-error', @options, '-d', $database, "$folder/custom" ],
		"pg_restore @options");
}

as_role($node, 'admin', "CREATE DATABASE $_") for qw(plain parallel bare);
as_role($node, 'admin', "\\i $folder/plain", 'plain');
check_keys($node, 'plain', $token, 'from a plain dump');

restore('parallel', '--jobs=2');
check_keys($node, 'parallel', $token, 'from a parallel restore');
is(error_of($node, 'admin', $script, 'parallel'), '', 'the restored edition can be upgraded');
like(error_of($node, 'anon', "SELECT idem_redact('')", 'parallel'), qr/42501/, 'and its rights are as they were');

as_role($node, 'admin', <<'SQL', 'plain');
DELETE FROM idempotency.keys;
ALTER DEFAULT PRIVILEGES REVOKE ALL ON SCHEMAS FROM anon;
SQL
restore('plain', '--clean');
check_keys($node, 'plain', $token, 'from a restore with --clean');
like(error_of($node, 'anon', "SELECT idem_redact('')", 'plain'),
	qr/42501.*grant on all functions/s, 'default privileges on functions let nobody erase a response');

# The guides of hosted services advise these options. They leave every function open to PUBLIC.
restore('bare', '--no-owner', '--no-acl');
like(error_of($node, 'anon', "SELECT idem_redact('')", 'bare'),
	qr/42501.*HINT:  Run the script/s, 'without the grants, nobody can erase a response');
as_role($node, 'admin', "$script GRANT USAGE ON SCHEMA idempotency TO app", 'bare');
check_keys($node, 'bare', $token, 'from a restore without grants');
like(error_of($node, 'anon', 'SELECT idem_purge()', 'bare'), qr/42501/, 'the script closes the functions again');
is(as_role($node, 'admin', "SELECT has_function_privilege('pg_monitor', 'idem_health()', 'EXECUTE')", 'bare'),
	't', 'but not to pg_monitor');
is(as_role($node, 'admin', "SELECT idem_redact('고객')", 'bare'), 1, 'and the installer can redact');

# A restore is subject to the default privileges of its target, so the page says to load only the rows.
create_hosted_database($node, 'hosted');
as_role($node, 'admin', "$script GRANT USAGE ON SCHEMA idempotency TO app", 'hosted');
restore('hosted', '--data-only', '--schema=idempotency');
check_keys($node, 'hosted', $token, 'from the rows alone');

done_testing();
