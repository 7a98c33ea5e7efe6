# A bigint tenant on a Citus cluster. Its keys are not colocated, so requests commit in two phases.
use strict;
use warnings;

use CitusClients;
use CitusCluster;
use IdemTest qw(wait_for);
use List::Util qw(first);
use Test::More;

my $cluster = CitusCluster->with_payments('bigint');
my $coordinator = $cluster->coordinator;
my $tenant = first { $cluster->worker_of($_) != $cluster->worker_of($_, 'payments') } @CitusClients::TENANTS;
my $key_worker = $cluster->worker_of($tenant);

# A commit or a PREPARE is on disk before it waits for a standby, so one that is absent stalls it there.
sub restart_with_standby
{
	my ($node, $standby) = @_;

	$node->safe_psql('postgres', "ALTER SYSTEM SET synchronous_standby_names = '$standby'");
	$node->stop('immediate');
	$node->start;
	return;
}

sub payments_for
{
	my ($key) = @_;
	return $cluster->as_keeper("SELECT jsonb_build_object('payment_id', id) FROM payments WHERE key = '$key'");
}

for my $case ([ 'after its decision', $coordinator, 'replay' ], [ 'before its decision', $key_worker, 'new' ])
{
	my ($name, $stalled, $outcome) = @$case;
	my $request = qq('{"tenant": "$tenant", "key": "$name"}');
	my $pay = "SELECT outcome, response FROM idem_call('$name', 'charge', $request, '$tenant'";

	restart_with_standby($stalled, 'nobody');
	my $db = CitusCluster::connect_to($coordinator);

	$db->ask("$pay)");
	wait_for($stalled, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = 'app'",
		"$name: the commit stalls");
	wait_for($_, 'SELECT count(*) = 1 FROM pg_prepared_xacts', "$name: " . $_->name . ' has prepared')
	  for $cluster->workers;
	$coordinator->safe_psql('postgres', 'ALTER SYSTEM RESET synchronous_standby_names');
	$coordinator->stop('immediate');
	$db->hang_up;
	restart_with_standby($key_worker, '');

	my $retry = CitusCluster::connect_to($key_worker);
	is($retry->query("$pay)"), 'in_progress|', "$name: while the coordinator is down, the key is in progress");
	is($retry->query("SELECT idem_holder('$name', '$tenant')"), 0, "$name: and held by a prepared transaction");
	$retry->hang_up;

	$coordinator->start;
	wait_for($_, 'SELECT count(*) = 0 FROM pg_prepared_xacts', "$name: " . $_->name . ' is recovered')
	  for $cluster->workers;
	is($key_worker->safe_psql('postgres', "$pay)"), "$outcome|" . payments_for($name),
		"$name: the retry is $outcome, and names the one payment");
}

my $clients = CitusClients->start('moves', $cluster);
for my $mode (qw(block_writes force_logical))
{
	for my $table (qw(idempotency.key_store payments))
	{
		$cluster->as_superuser($cluster->move_statement($mode, $tenant, $table));
		$clients->await_every_tenant;
	}
}
$clients->stop_and_check($coordinator, @CitusClients::MOVE_ERRORS);

$clients = CitusClients->start('crashes', $cluster);
for my $victim ($cluster->nodes)
{
	$victim->stop('immediate');
	$victim->start;
	$clients->await_every_tenant;
}
$clients->stop_and_check($coordinator, @CitusClients::CRASH_ERRORS);

done_testing();
