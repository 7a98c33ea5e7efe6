# No call fails for want of a worker slot or of shared memory.
use strict;
use warnings;

use IdemTest qw(start_node wait_for);
use PurgeTest qw($LAUNCHER add_expired stored_keys wait_until_purged launcher_pid log_since);
use Test::More;
use Time::HiRes 'time';

my $node = start_node('shortage', conf => <<'CONF');
idempotency.purge_interval = 20ms
max_worker_processes = 2
max_logical_replication_workers = 0
dynamic_shared_memory_type = mmap
CONF

sub query { return $node->safe_psql('postgres', shift); }
sub times_logged { return scalar(() = log_since($node, 0) =~ /$_[0]/g); }

# Holds a slot with a parallel query, and returns the code that frees it.
sub occupy_slot
{
	my $session = $node->background_psql('postgres', on_error_stop => 0);
	my $pid = $session->query_safe('SELECT pg_backend_pid()');
	my $worker = "SELECT FROM pg_stat_activity WHERE leader_pid = $pid";

	$session->query_until(qr/started/, <<'SQL');
SELECT set_config(name, 'on', false) FROM pg_settings
WHERE name IN ('force_parallel_mode', 'debug_parallel_query');
\echo started
SELECT pg_sleep(3600);
SQL
	$node->poll_query_until('postgres', "SELECT EXISTS ($worker)") or die 'no parallel worker';
	return sub { query("SELECT pg_cancel_backend($pid)"); $session->quit; };
}

my @free_slot = (occupy_slot(), occupy_slot());
add_expired($node, 'postgres', 10);
is(query("SELECT idem_once('live')"), 't', 'calls succeed with no slot free');
is(query("SELECT count(*) FROM $LAUNCHER"), 0, 'and there is no launcher');
is(times_logged('no background worker slot is free'), 1, 'which the log says');

$free_slot[0]->();
wait_for($node, "SELECT EXISTS (SELECT FROM $LAUNCHER AND wait_event = 'Extension') FROM idem_stats()",
	'a call starts the launcher in the first free slot');
is(stored_keys($node, 'postgres'), 11, 'where it waits for a second');

$free_slot[1]->();
wait_until_purged($node, 'postgres', 'the purge starts when it gets one, with no further call');
is(times_logged('no background worker slot is free'), 1, 'the shortage was logged once');

$node->restart;
my $segments = $node->data_dir . '/pg_dynshmem';
my $session = $node->background_psql('postgres');
chmod 0500, $segments or die "chmod $segments: $!";
is($session->query_safe("SELECT idem_once('uncounted', ttl => '1 microsecond')"),
	't', 'calls succeed with no dynamic shared memory');
is($session->query_safe('SELECT new FROM idem_stats()'), 0, 'uncounted');
ok(times_logged('idempotency counters are not available'), 'which the log says');
wait_until_purged($node, 'postgres', 'the purge works without it');
chmod 0700, $segments or die "chmod $segments: $!";
$session->quit;
is(query("SELECT idem_once('counted'); SELECT new FROM idem_stats()"),
	"t\n1", 'counting starts once there is some');

# A launcher that cannot open the counters fails in its first round, every time.
$node->restart;
my %older = map { $_ => 1 } glob "$segments/*";
$session = $node->background_psql('postgres');
$session->query_safe('SELECT idem_stats()');
my @counters = grep { !$older{$_} } glob "$segments/*";
my $launcher = launcher_pid($node);
my $failure = 'idempotency launcher" .* exited with exit code 1';
my ($earlier_failures, $start) = (times_logged($failure), time);
chmod 0, @counters or die "chmod @counters: $!";
query("SELECT pg_terminate_backend($launcher)");
$session->query_safe('SELECT idem_stats(), pg_sleep(0.01)') while times_logged($failure) < $earlier_failures + 3;
cmp_ok(time - $start, '>=', 1, 'a launcher that keeps failing is not started by every call');
$session->quit;

# The lock table grows into the server's spare shared memory, and never gives it back.
$node->restart;
my (undef, undef, $error) =
  $node->psql('postgres', 'SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 1000000) n');
like($error, qr/out of shared memory/, 'the spare shared memory is used up');
is( query(<<'SQL'), "t\nf\nt\n1\n0", 'calls and idem_purge succeed without it');
SELECT idem_once('k');
SELECT idem_once('k');
SELECT idem_once('old', ttl => '1 microsecond');
SELECT idem_purge();
SELECT new FROM idem_stats();
SQL
is(times_logged('no shared memory is left for the idempotency purge'), 1, 'the session logs it once');

done_testing();
