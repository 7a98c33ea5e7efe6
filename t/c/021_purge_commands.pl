# Commands that want a database or the server to themselves, while the purge works and sleeps.
use strict;
use warnings;

use IdemTest qw(start_node wait_for);
use PurgeTest
  qw($LAUNCHER $WORKER add_database add_expired stored_keys wait_until_purged launcher_pid configure log_since);
use Test::More;

my $node = start_node('commands', conf => <<'CONF');
idempotency.purge_interval = 50ms
idempotency.purge_batch_size = 1
allow_in_place_tablespaces = on
commit_siblings = 0
CONF

sub query { return $node->safe_psql('postgres', shift); }

sub goes_through
{
	my ($state, $command, $database) = @_;
	my ($status, undef, $error) = $node->psql($database // 'postgres', $command);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is("$status$error", '0', "$state: $command");
}

sub shuts_down
{
	my ($state, $mode) = @_;

	ok($node->stop($mode, fail_ok => 1), "$state: $mode shutdown");
	$node->start;
	query('SELECT idem_stats()');
	return;
}

sub wait_for_worker_in
{
	my ($database) = @_;

	$node->poll_query_until('postgres',
		"SELECT count(*) = 1 FROM $WORKER AND datname = '$database' AND backend_xid IS NOT NULL")
	  or die "no worker in $database";
	return;
}

query("CREATE TABLESPACE elsewhere LOCATION ''; CREATE ROLE owner");
add_database($node, $_, 'idempotency.purge = off') for qw(busy forced dropped);
add_expired($node, $_, 5000) for qw(busy forced dropped);
query('ALTER DATABASE forced OWNER TO owner; CHECKPOINT');

# commit_delay, which needs fsync, makes each key take a twentieth of a second: a backlog lasts.
configure($node, 'fsync = on');

sub start_backlog
{
	my ($database) = @_;

	query(<<"SQL");
ALTER DATABASE $database SET commit_delay = 50000;
ALTER DATABASE $database RESET idempotency.purge;
SQL
	wait_for_worker_in($database);
	return;
}

start_backlog('dropped');
goes_through('working', 'DROP DATABASE dropped');
start_backlog('forced');
goes_through('working', 'SET ROLE owner; DROP DATABASE forced WITH (FORCE)');

start_backlog('busy');
add_expired($node, 'postgres', 3);
wait_until_purged($node, 'postgres', 'a backlog does not starve another database');
is( $node->safe_psql('busy', "SELECT bool_and(idem_once('old-' || n)) FROM generate_series(1, 500) n"),
	't', 'nor a caller who reuses the keys that it is at');

for my $command ('CREATE DATABASE copy TEMPLATE busy ALLOW_CONNECTIONS false',
	'ALTER DATABASE busy SET TABLESPACE elsewhere')
{
	wait_for_worker_in('busy');
	goes_through('working', $command);
}
for my $mode (qw(smart fast))
{
	wait_for_worker_in('busy');
	shuts_down('working', $mode);
}
wait_for_worker_in('busy');
cmp_ok(stored_keys($node, 'busy'), '>', 500, 'the backlog lasted through all of that');
goes_through('working', 'DROP EXTENSION idempotency', 'busy');

# Thirty keys now take longer than one visit, and the next interval never comes.
$node->safe_psql('busy', 'CREATE EXTENSION idempotency');
$node->append_conf('postgresql.conf', 'idempotency.purge_interval = 1h');
$node->restart;
$node->safe_psql('busy', <<'SQL');
INSERT INTO idempotency.key_store (created_at, expires_at, attempt, key, scope, fingerprint)
SELECT now(), now(), 1, n, '', sha256('') FROM generate_series(1, 30) n;
SELECT idem_stats();
SQL
wait_until_purged($node, 'busy', 'a backlog of keys that expired together is worked off at once');

configure($node, 'fsync = off');
wait_for($node, "SELECT NOT EXISTS (SELECT FROM $WORKER) AND wait_event = 'Extension' FROM $LAUNCHER",
	'then the launcher sleeps');
my $launcher = launcher_pid($node);
my $offset = -s $node->logfile;
goes_through('asleep', 'CREATE DATABASE second_copy TEMPLATE busy ALLOW_CONNECTIONS false');
goes_through('asleep', 'ALTER DATABASE busy SET TABLESPACE pg_default');
goes_through('asleep', 'DROP EXTENSION idempotency', 'busy');
goes_through('asleep', 'DROP DATABASE busy');
is(launcher_pid($node), $launcher, 'the launcher outlives them');
unlike(log_since($node, $offset), qr/ERROR|FATAL|WARNING/, 'and has no complaint');

for my $mode (qw(smart fast))
{
	launcher_pid($node);
	shuts_down('asleep', $mode);
}

done_testing();
