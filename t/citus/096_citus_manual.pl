# docs/citus.md, from one server with stored keys to a cluster, and examples/citus.
use strict;
use warnings;

use CitusCluster;
use IdemTest qw(portable_script wait_for);
use Markdown qw(sql_blocks);
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = CitusCluster->alone;
my $coordinator = $cluster->coordinator;
my $example = slurp_file('examples/citus/payments.sql');

# The server before the steps has the C edition, and the example without its calls of Citus.
$cluster->as_superuser('ALTER DATABASE postgres OWNER TO keeper');
$cluster->as_superuser('CREATE EXTENSION idempotency; GRANT USAGE ON SCHEMA idempotency TO app');
$cluster->as_keeper(($example =~ s/^SELECT .*?;$//gmsr) . 'GRANT SELECT, INSERT ON payments TO app');

my $PAY = q(SELECT create_payment('tenant ' || n % 10, 'key ' || n, '{"amount": 1}') FROM generate_series(1, 100) n);
my $db = CitusCluster::connect_to($coordinator);
my $replays = $db->query($PAY) =~ s/^\(new,/(replay,/gmr;
my $token = $db->query("SELECT token FROM idem_begin('leased', scope => 'tenant 1', lease => '1h')");
my $KEYS = 'SELECT * FROM idempotency.keys ORDER BY scope, key';
my $keys = $cluster->as_keeper($KEYS);

my ($option) = slurp_file('docs/citus.md') =~ m{^\./run portable (\S+) \| psql}m;
$cluster->as_superuser(portable_script($option));

my %node = (coordinator => $coordinator, map { ("worker-$_" => $cluster->start_worker) } 1, 2);
my @steps = grep { $_->{heading} =~ /^\d\./ } sql_blocks('docs/citus.md');

is(scalar @steps, 3, 'three steps are SQL');
for my $step (@steps)
{
	my $sql = $step->{sql} =~ s/'([\w-]+)', 5432/CitusCluster::address($node{$1})/ger;

	if ($sql =~ /citus_add_node/) { $cluster->as_superuser($sql); }
	else { $cluster->as_keeper($sql); }
	is($db->rows_or_error($PAY), $replays, "$step->{heading}: a connection from before still replays");
}

sub replays_everywhere
{
	my ($name) = @_;

	is($cluster->as_keeper($KEYS), $keys, "$name: every key is as it was");
	for my $node ($cluster->nodes)
	{
		my $client = CitusCluster::connect_to($node);

		is($client->rows_or_error($PAY), $replays, "$name: every retry replays through " . $node->name);
		$client->hang_up;
	}
	return;
}

replays_everywhere('distributed');

# The change of the shards meets a request that has not committed yet.
my ($resharding) = grep { $_->{heading} =~ /number of shards/ } sql_blocks('docs/citus.md');
my $keeper = CitusCluster::connect_to($coordinator, 'keeper');

$db->query("BEGIN; SELECT idem_once('meanwhile', scope => 'tenant 1')");
$keeper->ask($resharding->{sql});
wait_for($coordinator, 'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted', 'the change waits for a request');
$db->query('COMMIT');
$keeper->answer;
$keeper->hang_up;
$cluster->as_keeper(portable_script());
is($db->query("SELECT idem_once('meanwhile', scope => 'tenant 1')"), 'f', 'and keeps its key');
$cluster->as_keeper("DELETE FROM idempotency.key_store WHERE key = 'meanwhile'");
replays_everywhere('with more shards');

is($db->query("SELECT outcome FROM idem_finish('leased', scope => 'tenant 1', token => '$token')"),
	'new', 'a token from before still works');
is($db->query('SELECT count(*) FROM payments'), 100, 'nothing was paid twice');

$cluster->as_keeper('DROP FUNCTION create_payment; ALTER TABLE payments RENAME TO earlier_payments;'
	  . 'ALTER INDEX payments_pkey RENAME TO earlier_pkey; SET citus.shard_count = 6;'
	  . $example);
my ($calls) = sql_blocks('examples/citus/README.md');
like($cluster->as_keeper($calls->{sql}), qr/^new\|(\{.+\})\nreplay\|\1$/, 'the example pays once');

$db->hang_up;
done_testing();
