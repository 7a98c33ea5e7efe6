# examples/sharding: two shards behind PL/Proxy, one of which is lost for a while.
use strict;
use warnings;

use IdemClients;
use IdemConnection;
use IdemTest qw(start_node);
use PostgreSQL::Test::Utils;
use Test::More;

# PL/Proxy sends a notice when it reconnects, and passes on the warning of a shard that dies.
my $proxy = start_node('proxy', conf => 'client_min_messages = error');
plan skip_all => 'PL/Proxy is not installed'
  unless $proxy->safe_psql('postgres', "SELECT count(*) FROM pg_available_extensions WHERE name = 'plproxy'");

my @shards = map { start_node("shard_$_") } 0, 1;
$_->safe_psql('postgres', 'DROP EXTENSION idempotency') for $proxy, @shards;
$_->safe_psql('postgres', slurp_file('examples/sharding/shard.sql')) for @shards;
$proxy->safe_psql('postgres', slurp_file('examples/sharding/proxy.sql'),
	extra_params => [ map { "--set=shard_$_=" . $shards[$_]->connstr('postgres') } 0, 1 ]);

# An account of each shard.
my @accounts = qw(carol alice);
my $db = IdemConnection->new($proxy->connstr('postgres'));

sub payment
{
	my ($account, $key, $amount) = @_;
	return qq(SELECT * FROM create_payment('$account', '$key', '{"amount": $amount}'));
}

sub pay { return $db->rows_or_error(payment(@_)); }

sub stored_on
{
	my ($shard) = @_;
	return $shard->safe_psql('postgres', 'SELECT account, key FROM payments; SELECT scope, key FROM idempotency.keys');
}

my @first = map { pay($_, 'order-1', 100) } @accounts;
for my $i (0, 1)
{
	my $account = $accounts[$i];

	like($first[$i], qr/^new\|\{"payment_id"/, "$account: the key is new in each account");
	is(pay($account, 'order-1', 100), $first[$i] =~ s/^new/replay/r, "$account: the retry replays");
	is(pay($account, 'order-1', 999), 'ID001', "$account: the SQLSTATE of a mismatch passes the proxy");
	is(pay($account, 'order-2', -1), '23514', "$account: work can fail");
	is(stored_on($shards[$i]), "$account|order-1\n$account|order-1", "$account: shard $i has its one payment and key");
}

$db->query('BEGIN');
my $rolled_back = pay($accounts[0], 'order-3', 100);
$db->query('ROLLBACK');
is(pay($accounts[0], 'order-3', 100), $rolled_back =~ s/^new/replay/r, 'a rollback on the proxy undoes nothing');

sub start_clients
{
	my ($account) = @_;
	my $attempt = sub {
		my ($run, $key) = @_;
		return split /\|/, $run->(payment($account, $key, 100));
	};

	return IdemClients->start($account, $proxy->connstr('postgres'), attempt => $attempt, hang_ups => 0.02);
}

my @clients = map { start_clients($_) } @accounts;
$_->await(new => 30) for @clients;

# PL/Proxy reports a shard that it can't reach as XX000.
$shards[0]->stop('immediate');
$clients[0]->await(XX000 => 10);
$clients[1]->await(new => 30);
is(pay($accounts[0], 'order-4', 100), 'XX000', 'a lost shard refuses its accounts');
like(pay($accounts[1], 'order-4', 100), qr/^new\|/, 'the same connection serves those of the other');

$shards[0]->start;
$clients[0]->await(new => 30);
$clients[0]->stop_and_check($shards[0], qw(hung_up XX000));
$clients[1]->stop_and_check($shards[1], qw(hung_up));

is($shards[$_]->safe_psql('postgres', 'SELECT account FROM payments UNION SELECT scope FROM idempotency.keys'),
	$accounts[$_], "nothing has strayed to shard $_")
  for 0, 1;

# Moving an account. The call that is rolled back shows what happens without its keys.
my $retry = payment($accounts[0], 'order-1', 100);
like($shards[1]->safe_psql('postgres', "BEGIN; $retry; ROLLBACK"), qr/^new\|/, 'on another shard a key is new');
for ([ 'payments', 'account' ], [ 'idempotency.key_store', 'scope' ])
{
	my ($table, $column) = @$_;
	my $rows = $shards[0]->safe_psql('postgres', "COPY (SELECT * FROM $table WHERE $column = '$accounts[0]') TO STDOUT");

	$shards[1]->safe_psql('postgres', "COPY $table FROM STDIN;\n$rows\n\\.\n");
}
is($shards[1]->safe_psql('postgres', $retry), $first[0] =~ s/^new/replay/r, 'once copied there, it replays');

$db->hang_up;
done_testing();
