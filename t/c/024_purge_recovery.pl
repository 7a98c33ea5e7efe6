# The purge comes back after a termination, a crash and a promotion, preloaded or not.
use strict;
use warnings;

use IdemTest qw(start_node run_clients);
use PostgreSQL::Test::Cluster;
use PurgeTest qw($LAUNCHER add_expired stored_keys wait_until_purged launcher_pid configure log_since);
use Test::More;

my $primary = start_node('primary', init => { allows_streaming => 1 }, conf => <<'CONF');
idempotency.purge_interval = 50ms
restart_after_crash = on
max_connections = 40
CONF
$primary->backup('base');

# Expired keys that arrive with no call, as from a dump.
sub restore_expired
{
	my ($node) = @_;

	$node->safe_psql('postgres', <<'SQL');
INSERT INTO idempotency.key_store (created_at, expires_at, attempt, key, scope, fingerprint)
SELECT now(), now(), 1, gen_random_uuid(), '', sha256('') FROM generate_series(1, 10);
SQL
	return;
}

sub purge_resumes
{
	my ($node, $preloaded, $name) = @_;

	restore_expired($node);
	$node->safe_psql('postgres', "SELECT idem_lookup('k')") unless $preloaded;
	return wait_until_purged($node, 'postgres', $name);
}

my $offset = -s $primary->logfile;
configure($primary, 'log_min_messages = debug1');
run_clients($primary, 'many connections make their first call at once',
	["SELECT idem_once(gen_random_uuid()::text)"], '--client=30', '--transactions=3');
launcher_pid($primary);
is(scalar(() = log_since($primary, $offset) =~ /starting background worker process "idempotency launcher"/g),
	1, 'and start one launcher');
configure($primary, 'log_min_messages = warning');

for my $preloaded (0, 1)
{
	my $mode = $preloaded ? 'preloaded' : 'not preloaded';
	my $libraries = "shared_preload_libraries = '" . ($preloaded ? 'idempotency' : '') . "'";

	$primary->append_conf('postgresql.conf', $libraries);
	$primary->restart;
	purge_resumes($primary, $preloaded, "$mode: the purge runs after a restart");

	my $launcher = launcher_pid($primary);
	is($primary->safe_psql('postgres', "SELECT pg_terminate_backend($launcher, 180000)"),
		't', "$mode: the launcher can be terminated");
	purge_resumes($primary, $preloaded, "$mode: the purge runs after that");

	$launcher = launcher_pid($primary, $launcher);
	$offset = -s $primary->logfile;
	kill 'KILL', $launcher or die "kill $launcher: $!";
	$primary->wait_for_log(qr/reinitializing.*ready to accept connections/s, $offset);
	purge_resumes($primary, $preloaded, "$mode: the purge runs after a crash");
	is($primary->safe_psql('postgres', "SELECT count(*) FROM $LAUNCHER"), 1, "$mode: with one launcher");

	my $standby = PostgreSQL::Test::Cluster->new("standby$preloaded");
	$standby->init_from_backup($primary, 'base', has_streaming => 1);
	$standby->append_conf('postgresql.conf', $libraries);
	$standby->start;
	$primary->wait_for_catchup($standby);

	my $session = $standby->background_psql('postgres');
	is($session->query_safe("SELECT outcome, purged FROM idem_lookup('k'), idem_stats()"),
		'absent|0', "$mode: a standby answers");
	add_expired($primary, 'postgres', 10);
	wait_until_purged($primary, 'postgres', "$mode: the primary purges");
	$primary->wait_for_catchup($standby);
	is(stored_keys($standby, 'postgres'), stored_keys($primary, 'postgres'), "$mode: for both");
	is($standby->safe_psql('postgres', "SELECT count(*) FROM $LAUNCHER"),
		0, "$mode: the standby has no launcher");
	unlike(log_since($standby, 0), qr/idempotency|ERROR|WARNING/, "$mode: and is silent");

	$standby->promote;
	restore_expired($standby);
	$session->query_safe("SELECT idem_lookup('k')") unless $preloaded;
	wait_until_purged($standby, 'postgres', "$mode: the purge runs after a promotion");
	$session->quit;
	$standby->stop;
}

done_testing();
