# The database's owner dumps and restores it with no superuser, and the keys match the payments.
use strict;
use warnings;

use IdemConnection;
use IdemGrants qw(create_roles as_role);
use IdemSample;
use IdemTest qw(start_node create_payments require_old_releases);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

require_old_releases();

# No worker, so that the dumps hold an expired key.
my $node = start_node('restore', conf => 'idempotency.purge = off');
my $directory = PostgreSQL::Test::Utils::tempdir();
my $CREATE = 'CREATE EXTENSION idempotency';
my ($database_count, $dump_count) = (0, 0);

create_roles($node);

sub keeper { my ($database) = @_; return as_role($node, $database, 'keeper'); }

# The rows, or else the SQLSTATE.
sub run_as
{
	my ($role, $database, $sql) = @_;
	my $db = IdemConnection->new(as_role($node, $database, $role));
	my $answer = $db->rows_or_error($sql);

	$db->hang_up;
	return $answer;
}

# A database of the owner's, in which a superuser has run the command, if any.
sub new_database
{
	my ($command) = @_;
	my $database = 'shop' . ++$database_count;

	$node->safe_psql('postgres', "CREATE DATABASE $database OWNER keeper");
	$node->safe_psql($database, $command) if $command;
	return $database;
}

# new_shop(the owner's command, a superuser's before it): a database and the sample of its keys.
sub new_shop
{
	my ($command, $superusers_command) = @_;
	my $database = new_database($superusers_command);

	local $ENV{PGOPTIONS} = '-c role=keeper -c search_path=public,idempotency';
	$node->safe_psql($database, $command);
	create_payments($node, $database);
	return ($database, IdemSample->store(keeper($database)));
}

sub dump_file
{
	my ($connstr, $format) = @_;
	my $file = "$directory/" . ++$dump_count;

	IPC::Run::run([ 'pg_dump', '--no-sync', "--format=$format", "--file=$file", $connstr ]) or die 'pg_dump failed';
	return $file;
}

# Restores as the owner, and returns the errors and warnings of the server.
sub restore
{
	my ($database, @command) = @_;
	my ($output, $messages);
	my $succeeded = IPC::Run::run([ @command, '--dbname', keeper($database) ], '>', \$output, '2>', \$messages);
	my $problems = join "\n", $messages =~ /(?:ERROR|WARNING): +(.*)/g;

	return $problems || ($succeeded ? '' : "failed: $messages");
}

sub pay { my ($database, $key) = @_; return run_as('keeper', $database, "SELECT outcome FROM pay('$key')"); }

my @PSQL = qw(psql --no-psqlrc --quiet --file);
my ($shop, $sample) = new_shop($CREATE);
my %dump = map { $_ => dump_file(keeper($shop), $_) } qw(plain custom);

for (
	[ 'into an empty database, by psql', '', @PSQL, $dump{plain} ],
	[ 'into an empty database, in parallel', '', qw(pg_restore --jobs=2), $dump{custom} ],
	[ "into an administrator's extension", $CREATE, qw(pg_restore --single-transaction), $dump{custom} ])
{
	my ($name, $preparation, @command) = @$_;
	my $copy = new_database($preparation);

	is(restore($copy, @command), '', "$name: no error");
	$sample->check(keeper($copy), $name);
}

is(pay($shop, 'later'), 'new', 'a payment is made after the dump');
is(restore($shop, qw(pg_restore --clean --single-transaction), $dump{custom}), '', 'with --clean: no error');
is(pay($shop, 'later'), 'new', 'with --clean: its key has gone with it');
$sample->check(keeper($shop), 'with --clean');

# --clean cannot drop a superuser's extension, so the owner empties it first.
($shop, $sample) = new_shop('', $CREATE);
my $file = dump_file(keeper($shop), 'custom');
pay($shop, 'later');
is(run_as('keeper', $shop, 'DELETE FROM idempotency.keys; SELECT FROM idem_purge(); SELECT count(*) FROM idempotency.key_store'),
	'0', "the owner empties a superuser's extension");
is(restore($shop, qw(pg_restore --clean), $file), 'must be owner of extension idempotency', 'then --clean fails only to drop it');
is(pay($shop, 'later'), 'new', 'and the later key has gone');
$sample->check(keeper($shop), "--clean with a superuser's extension");

# As the functions' home, the schema is in the dump, and belongs to a superuser.
($shop, $sample) = new_shop("CREATE SCHEMA idempotency; $CREATE SCHEMA idempotency");
my $copy = new_database();
is(restore($copy, qw(pg_restore --no-owner --single-transaction), dump_file(keeper($shop), 'custom')),
	'', 'functions in the schema idempotency: no error with --no-owner');
$sample->check(keeper($copy), 'functions in the schema idempotency');

# pg_dump repeats the owner's grants in the name of pg_database_owner, which only a superuser can take.
($shop, $sample) = new_shop("$CREATE; GRANT USAGE ON SCHEMA idempotency TO app");
my $LOOKUP = "SELECT outcome FROM idem_lookup('paid')";
my $NOT_AUTHORIZED = qr/\Apermission denied to set session authorization[^\n]*\z/;

$copy = new_database();
like(restore($copy, @PSQL, dump_file(keeper($shop), 'plain')), $NOT_AUTHORIZED, 'psql reports one error for a grant');
is(run_as('app', $copy, $LOOKUP), 'completed', 'but restores it');

$copy = new_database();
like(restore($copy, 'pg_restore', dump_file(keeper($shop), 'custom')), $NOT_AUTHORIZED, 'so does pg_restore');
is(run_as('app', $copy, $LOOKUP), '42501', 'but leaves the grant out');
run_as('keeper', $copy, 'GRANT USAGE ON SCHEMA idempotency TO app');
is(run_as('app', $copy, $LOOKUP), 'completed', 'until the owner repeats it');

for my $version (qw(0.1.0 0.2.0))
{
	my $prepared = new_database("CREATE SCHEMA idempotency; GRANT USAGE ON SCHEMA idempotency TO app; "
		  . "$CREATE VERSION '$version'; ALTER EXTENSION idempotency UPDATE");

	command_like([ 'pg_dump', $node->connstr($prepared) ], qr/^GRANT USAGE ON SCHEMA idempotency TO app;/m,
		"a grant from before the install of $version is dumped");
}

# A backup role
run_as('keeper', $shop, 'GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor; GRANT SELECT ON payments_id_seq TO auditor');
my @backup = ('pg_dump', as_role($node, $shop, 'auditor'));
my $KEYS = qr/^COPY idempotency\.key_store .*\n(?:(?!\\\.).*\n)*.*\bspent\t/m;

command_fails_like(\@backup, qr/permission denied for schema idempotency/, 'a dump fails rather than leave the keys out');
run_as('keeper', $shop, 'GRANT USAGE ON SCHEMA idempotency TO auditor; GRANT SELECT ON idempotency.key_store TO auditor');
command_like(\@backup, $KEYS, 'two grants let a backup role dump them');
$node->safe_psql('postgres', 'GRANT pg_read_all_data TO stranger');
command_like([ 'pg_dump', as_role($node, $shop, 'stranger') ], $KEYS, 'as does pg_read_all_data');

done_testing();
