# Distributing, upgrading, rights and the purge on a Citus cluster.
use strict;
use warnings;

use CitusCluster;
use PortableTest qw(later_script $LATER_CHANGES);
use Test::More;

my $cluster = CitusCluster->alone;

sub refused
{
	my ($node, $sql, $expected, $name) = @_;
	my (undef, undef, $error) = $node->psql('postgres', $sql, extra_params => ['--username=keeper']);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($error, $expected, $name);
}

sub not_distributed
{
	my ($argument, @expected) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return refused($cluster->coordinator, "SELECT idempotency.distribute($argument)", @expected);
}

$cluster->install_portable;
not_distributed('', qr/does not have the extension citus/, 'distributing needs Citus');
$cluster->join_workers;
$cluster->create_payments('text');
$cluster->as_keeper(<<'SQL');
CREATE TABLE plain (tenant text);
CREATE TABLE countries (tenant text);
CREATE TABLE numbered (tenant bigint);
CREATE TABLE apart (tenant text);
SELECT create_reference_table('countries'), create_distributed_table('numbered', 'tenant'),
       create_distributed_table('apart', 'tenant', colocate_with => 'none');
CREATE VIEW my_keys AS SELECT scope, key FROM idempotency.keys;
SET idempotency.citus_warning = off;
SELECT idem_once('early', scope => 't');
CREATE FUNCTION idem_once(number bigint) RETURNS text RETURN 'my overload';
SQL

for my $call ("idem_once('k')", "idem_begin('k', lease => '1h')", "idem_call('k', 'jsonb_strip_nulls')")
{
	my $take = "BEGIN; SELECT $call";

	refused($cluster->coordinator, $take, qr/ERROR: +idempotency keys do not commit atomically.*\n.*\nHINT: .*citus_warning to off/,
		'keys that stay on the coordinator are refused');
	refused($cluster->coordinator, "SET idempotency.citus_warning = off; $take", qr/\A\z/, 'unless the setting is off');
}

not_distributed('NULL', qr/"colocate_with" must not be null/, 'NULL is refused');
not_distributed("'missing'", qr/"missing" does not exist/, 'so is a table that does not exist');
not_distributed("'$_'", qr/$_ is not distributed by a column/, "and the table $_") for qw(plain countries);
not_distributed("'numbered'", qr/type bigint.*HINT: .*with no table/s, 'a bigint tenant is told what to do');

$cluster->as_superuser("SELECT idempotency.distribute('payments')");
is($cluster->as_keeper("SELECT idempotency.distribute('payments'); SELECT * FROM my_keys"),
	"\nt|early", "distributing can be repeated, and keeps the keys and the user's view");
is($cluster->as_superuser("SELECT pg_relation_size('idempotency.key_store')"),
	0, 'no copy of the keys stays on the coordinator');
not_distributed("'apart'", qr/already distributed/, 'another colocation is refused');
refused(($cluster->workers)[0], 'SELECT idempotency.distribute()', qr/from a worker/, 'so is a call on a worker');

sub on_every_node
{
	my ($role, $sql, $expected, $name) = @_;
	my @answers;

	for my $node ($cluster->nodes)
	{
		my $db = CitusCluster::connect_to($node, $role);

		push @answers, $db->rows_or_error($sql);
		$db->hang_up;
	}
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_deeply(\@answers, [ ($expected) x @answers ], $name);
}

# A new worker gets the functions without their REVOKEs.
$cluster->as_superuser('CREATE ROLE stranger LOGIN; CREATE ROLE reader LOGIN IN ROLE pg_read_all_data');
$cluster->add_worker;
for my $role (qw(stranger reader))
{
	on_every_node($role, "SELECT $_", '42501', "$role is refused $_")
	  for "idem_begin('k', scope => 't')", "idem_lookup('early', 't')", "idem_redact('t')", 'idem_purge()', 'idem_health()';
}
on_every_node('reader', "SELECT idempotency.send_lookup('early', 't')", '42501', 'nor can a reader send a call itself');
on_every_node('app', 'SELECT count(*) FROM idempotency.key_store', '42501', 'the grant opens no table');

my $next = later_script();
$cluster->as_keeper($next);
on_every_node('keeper', $LATER_CHANGES, 't', 'an upgrade and its steps reach every node');
refused($_, "SELECT idem_once(' ', scope => 't')", qr/must not be empty/, 'its code runs for ' . $_->name) for $cluster->nodes;
on_every_node('app', "SELECT idem_once('early', scope => 't')", 'f', 'the keys and the grant stay');
is($cluster->as_keeper('SELECT idem_once(1)'), 'my overload', "and so does the user's overload");
on_every_node('app', "SELECT idem_begin('k', scope => 't')", 'ID004', 'calls still go to their worker');
on_every_node('keeper', "SELECT idem_redact('nobody'), idem_purge()", '0|0', 'the script has set the rights on the new worker');

sub store_expired
{
	$cluster->as_keeper(<<'SQL');
SET idempotency.purge = off;
SELECT count(idem_once('old ' || k, scope => 'quiet ' || t, ttl => '1ms')) FROM generate_series(1, 20) t, generate_series(1, 10) k;
SELECT pg_sleep(0.002);
SQL
	return;
}

sub expired { return $cluster->as_keeper('SELECT count(*) FROM idempotency.key_store WHERE expires_at < now()'); }

store_expired();
is($cluster->as_keeper('SELECT purge_lag > interval \'0\' FROM idem_health()'), 't', 'idem_health shows expired keys');
is($cluster->as_keeper('BEGIN; SELECT idem_purge(); ROLLBACK') . ' ' . expired(), '200 200', 'a purge is part of its transaction');
is($cluster->as_keeper('SELECT idem_purge(30)'), 30, 'it keeps to max_keys');

my $db = CitusCluster::connect_to($cluster->coordinator);
$db->query("BEGIN; SET LOCAL idempotency.purge = off; SELECT idem_once('old 10', scope => 'quiet 20')");
is($cluster->as_keeper('SELECT idem_purge()'), 169, 'it covers every shard, and skips a key that is in use');
$db->query('ROLLBACK');

# One busy tenant on each worker. The other shards get no call.
store_expired();
my %busy = map { $cluster->worker_of($_)->name => $_ } 0 .. 12;
for (my $round = 0; expired() > 0 && $round < 50; $round++)
{
	$db->query("SELECT count(idem_once('$round ' || k, scope => '$_')) FROM generate_series(1, 100) k") for values %busy;
}
is(expired(), 0, 'calls purge the shards of quiet tenants');
is($db->query("SELECT idem_once('early', scope => 't')"), 'f', 'and keep the live keys');

# Each of these parts the key table from the table by which a call finds its worker.
for my $change (
	"update_distributed_table_colocation('idempotency.key_store', colocate_with => 'none')",
	"alter_distributed_table('idempotency.key_store', shard_count => 5, cascade_to_colocated => false)",
	"undistribute_table('idempotency.route')")
{
	my ($name) = $change =~ /^(\w+)/;

	$cluster->as_keeper("SET citus.enable_unsafe_triggers = on; SELECT $change");
	refused($cluster->coordinator, "BEGIN; SELECT $_('k', scope => 't')",
		qr/cannot find the worker.*HINT: .*script/s, "$_ is refused after $name")
	  for qw(idem_begin idem_lookup);

	$cluster->as_keeper($next);
	for my $scope (0 .. 3)
	{
		$db->query("BEGIN; SELECT idem_begin('k', scope => '$scope')");
		on_every_node('app', "SET lock_timeout = '1min'; SELECT outcome FROM idem_begin('k', scope => '$scope')",
			'in_progress', "after the script, calls for scope $scope meet again");
		$db->query('ROLLBACK');
	}
}

$db->hang_up;
done_testing();
