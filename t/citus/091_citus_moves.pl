# Shards move between the workers of a Citus cluster, while clients pay through every node.
use strict;
use warnings;

use CitusClients;
use CitusCluster;
use Test::More;

my $cluster = CitusCluster->with_payments('text');
my @MODES = qw(block_writes force_logical);

sub with_clients
{
	my ($name, $action) = @_;
	my $clients = CitusClients->start($name, $cluster);

	$action->($clients);
	$clients->await_every_tenant;
	$clients->stop_and_check($cluster->coordinator, @CitusClients::MOVE_ERRORS);
	is($cluster->as_keeper(<<'SQL'), 0, "$name: every payment so far still has its key");
SELECT count(*) FROM payments p LEFT JOIN idempotency.key_store k ON k.scope = p.tenant AND k.key = p.key
WHERE k.key IS NULL
SQL
	return;
}

sub shards_on
{
	my ($worker) = @_;
	return $cluster->as_superuser('SELECT count(*) FROM pg_dist_shard_placement JOIN pg_dist_shard USING (shardid) '
		  . "WHERE logicalrelid = 'idempotency.key_store'::regclass AND nodeport = "
		  . $worker->port);
}

for my $mode (@MODES)
{
	with_clients "move_$mode", sub {
		my ($clients) = @_;

		for my $tenant (1, 2)
		{
			my $source = $cluster->worker_of($tenant);

			$cluster->as_superuser($cluster->move_statement($mode, $tenant, 'payments'));
			isnt($cluster->worker_of($tenant), $source, "$mode: the keys of tenant $tenant moved with its payments");
			$clients->await_every_tenant;
		}
	};
}

my $third;
with_clients 'add_worker', sub { $third = $cluster->add_worker; };

for my $mode (@MODES)
{
	my $address = CitusCluster::address($third);

	with_clients "rebalance_$mode", sub {
		$cluster->as_superuser(<<"SQL");
SELECT citus_set_node_property($address, 'shouldhaveshards', true);
SELECT rebalance_table_shards(shard_transfer_mode => '$mode', rebalance_strategy => 'by_shard_count');
SQL
		cmp_ok(shards_on($third), '>', 0, "$mode: the rebalance gave keys to the new worker");
	};
	with_clients "drain_$mode", sub {
		$cluster->as_superuser("SELECT citus_drain_node($address, shard_transfer_mode => '$mode')");
		is(shards_on($third), 0, "$mode: the drained worker has no keys left");
	};
}

done_testing();
