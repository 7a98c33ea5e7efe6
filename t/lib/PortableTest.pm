# What the tests of the portable edition share.
package PortableTest;

use strict;
use warnings;

use Exporter 'import';
use IdemConnection;
use IdemTest qw(start_node portable_script);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(start_host create_hosted_database include_script later_script $LATER_CHANGES
  as_role error_of connect_as store_keys check_keys);

# start_host(name, options of start_node): a server that is set up as hosted services do it. Its
# customer, admin, is no superuser, and owns the database shop. app and anon are its other roles.
sub start_host
{
	my ($name, %options) = @_;
	my $node = start_node($name, %options, edition => 'none');

	$node->safe_psql('postgres',
		'CREATE ROLE admin LOGIN CREATEROLE CREATEDB; CREATE ROLE app LOGIN; CREATE ROLE anon LOGIN');
	create_hosted_database($node, 'shop');
	return $node;
}

# A database of admin in which anon gets every new object. It has the handler echo.
sub create_hosted_database
{
	my ($node, $database) = @_;

	as_role($node, 'admin', "CREATE DATABASE $database", 'postgres');
	as_role($node, 'admin',
		join('', map { "ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO anon;" } qw(FUNCTIONS TABLES SCHEMAS)),
		$database);
	as_role($node, 'admin', 'CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1', $database);
	return;
}

# A line of psql that runs what ./run portable prints. The text is too long for a connection's pipe.
sub include_script
{
	my @options = @_;
	my $file = PostgreSQL::Test::Utils::tempdir() . '/script.sql';

	append_to_file($file, portable_script(@options));
	return "\\i $file\n";
}

# The script of a version 10.0.0, whose two steps change the table, the view and a trigger, and drop a
# function. They fail in the wrong order, and when they run twice. It also rewords a message.
sub later_script
{
	my @options = @_;
	my $copy = PostgreSQL::Test::Utils::tempdir();
	my $arguments = slurp_file('portable/protocol/arguments.sql');

	system_or_bail('cp', '-R', qw(run tools portable), $copy);
	unlink "$copy/portable/protocol/arguments.sql";
	append_to_file("$copy/portable/protocol/arguments.sql", $arguments =~ s/must not be blank/must not be empty/r);
	append_to_file("$copy/idempotency.control", "default_version = '10.0.0'\n");
	append_to_file("$copy/portable/upgrades/9.0.0.sql", <<'SQL');
CREATE INDEX first_name ON idempotency.key_store (created_at);
ALTER VIEW idempotency.keys SET (security_barrier);
SQL
	append_to_file("$copy/portable/upgrades/10.0.0.sql", <<'SQL');
ALTER INDEX idempotency.first_name RENAME TO second_name;
DROP TRIGGER before_commit ON idempotency.key_store;
DROP FUNCTION idempotency.total_bytes();
SQL
	return (run_command([ "$copy/run", 'portable', @options ]))[0] . "\n";
}

# True once that script has run.
our $LATER_CHANGES = <<'SQL';
SELECT idempotency.portable_version() = '10.0.0' AND to_regclass('idempotency.second_name') IS NOT NULL
       AND reloptions = '{security_barrier=true}'
FROM pg_class WHERE oid = 'idempotency.keys'::regclass
SQL

# as_role(node, role, SQL, database): the output. Dies on an error.
sub as_role
{
	my ($node, $role, $sql, $database) = @_;
	return $node->safe_psql($database // 'shop', $sql, extra_params => ["--username=$role"]);
}

# error_of(node, role, SQL, database): the errors and warnings, with their SQLSTATEs and hints.
sub error_of
{
	my ($node, $role, $sql, $database) = @_;
	my (undef, undef, $stderr) =
	  $node->psql($database // 'shop', $sql, extra_params => [ "--username=$role", '--set=VERBOSITY=verbose' ]);

	return join "\n", $stderr =~ /((?:ERROR|WARNING|DETAIL|HINT):.*)/g;
}

sub connect_as
{
	my ($node, $role, $database) = @_;
	return IdemConnection->new($node->connstr($database // 'shop') . " user=$role");
}

# Stores a key in every state, as app, and returns the token of the leased one.
sub store_keys
{
	my ($node, $database) = @_;

	return as_role($node, 'app', <<'SQL', $database);
BEGIN;
SELECT FROM idem_begin('paid', '{"amount": 1.50, "to": ["é", null]}', '고객', request_body => '\x00ff');
SELECT FROM idem_finish('paid', '{"id": 7}', '고객', 201, '\x01');
SELECT FROM generate_series(1, 100) AS n WHERE idem_once('event-' || n, to_jsonb(n));
SELECT FROM idem_begin('abandoned', '1', lease => '1us');
SELECT FROM idem_checkpoint('abandoned', '"authorized"');
SELECT token FROM idem_begin('leased', '2', lease => '1h', ttl => '5h');
COMMIT;
SQL
}

# Checks that app meets the keys of store_keys as it left them, and changes nothing.
sub check_keys
{
	my ($node, $database, $token, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is( as_role($node, 'app', <<"SQL", $database), <<'ROWS' =~ s/\n\z//r, "$name: the keys and the token hold");
BEGIN;
SELECT outcome, response, response_status, response_body
FROM idem_begin('paid', '{"to": ["é", null], "amount": 1.5}', '고객', request_body => '\\x00ff');
SELECT count(*) FROM generate_series(1, 101) AS n WHERE idem_once('event-' || n, to_jsonb(n));
SELECT outcome, attempt, checkpoint FROM idem_begin('abandoned', '1');
SELECT outcome FROM idem_begin('leased', '2');
SELECT outcome, expires_at - now() BETWEEN '5h' AND '6h' FROM idem_finish('leased', token => '@{[ $token =~ s/\s//gr ]}');
ROLLBACK;
SQL
replay|{"id": 7}|201|\x01
1
new|2|"authorized"
in_progress
new|t
ROWS
	like(error_of($node, 'app', "SELECT idem_begin('event-1', '2')", $database),
		qr/ID001/, "$name: another request is refused");
	like(error_of($node, 'app', "SELECT idem_begin('unfinished')", $database),
		qr/ID004/, "$name: an open claim cannot commit");
	like(error_of($node, 'anon', "SELECT idem_lookup('leased')", $database),
		qr/42501/, "$name: a role without the grant is refused");
	return;
}

1;
