# Clients share fewer server connections than they are, through PgBouncer in transaction mode.
use strict;
use warnings;

use IdemClients;
use IdemConnection;
use IdemSample;
use IdemTest qw(start_node create_payments wait_for);
use IPC::Run;
use List::Util qw(first);
use PostgreSQL::Test::Utils;
use Test::More;

my $program = first { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}), '/usr/sbin';
plan skip_all => 'pgbouncer is not installed' unless $program;

my $node = start_node('pooled');
create_payments($node);

my $directory = PostgreSQL::Test::Utils::tempdir_short();
my ($host, $port, $user) = ($node->host, $node->port, $node->safe_psql('postgres', 'SELECT current_user'));
append_to_file("$directory/users", qq("$user" ""\n));
append_to_file("$directory/pgbouncer.ini", <<"INI");
[databases]
three = host=$host port=$port dbname=postgres pool_size=3
one = host=$host port=$port dbname=postgres pool_size=1

[pgbouncer]
pool_mode = transaction
server_round_robin = 1
unix_socket_dir = $directory
listen_port = 6432
auth_type = trust
auth_file = $directory/users
logfile = $PostgreSQL::Test::Utils::log_path/034_pgbouncer_pooler.log
INI

my $pooler;

sub pool { my ($name) = @_; return "host=$directory port=6432 dbname=$name"; }

# The clients retry until it listens.
sub start_pooler
{
	$pooler = IPC::Run::start([ $program, '--quiet', "$directory/pgbouncer.ini" ]);
	return;
}

sub kill_pooler
{
	$pooler->signal('KILL');
	$pooler->finish;
	return;
}

END
{
	local $? = $?;
	kill_pooler() if $pooler;
}

start_pooler();
my $clients = IdemClients->start('pooled', pool('three'), hang_ups => 0.03);
for (1 .. 2)
{
	$clients->await(new => 40);
	kill_pooler();
	start_pooler();
}
$clients->await(new => 40);
$clients->await(hung_up => 10);
$clients->stop_and_check($node, qw(lost hung_up));

IdemSample->store(pool('three'))->check(pool('one'), 'on other server connections');

# Two clients take turns on one server connection, and neither inherits the other's key.
my ($first, $second) = map { IdemConnection->new(pool('one')) } 1 .. 2;
my ($backend, $token) = split /\|/, $first->query("SELECT pg_backend_pid(), token FROM idem_begin('mine', lease => '1h')");
is($second->query("SELECT pg_backend_pid(), outcome, idem_release('mine') FROM idem_begin('mine')"),
	"$backend|in_progress|f", 'the next client of a server connection does not own its lease');
is($second->rows_or_error("SELECT idem_finish('mine')"), 'ID003', 'nor can it finish that');
is($first->query("SELECT outcome FROM idem_finish('mine', token => '$token')"), 'new', 'the owner can');

is($first->rows_or_error("SELECT idem_begin('forgotten')"), 'ID004', 'a claim cannot outlast its turn');
is($second->query("SELECT pg_backend_pid(), outcome FROM pay('forgotten')"),
	"$backend|new", 'the next client finds that key free');

$first->query("BEGIN; SELECT idem_begin('orphaned')");
$first->hang_up;
is($second->query("SELECT outcome FROM pay('orphaned', wait => '3min')"), 'new', "a client's death frees its key");
wait_for($node, "SELECT count(*) = 0 FROM pg_locks WHERE locktype = 'advisory'", 'the pool keeps no key locked');

$second->hang_up;
done_testing();
