# A prepared transaction keeps its keys, and cannot be prepared with an open claim.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node differs create_payments wait_for);
use Test::More;

my $node = start_node('two_phase', conf => 'max_prepared_transactions = 5');
create_payments($node);

sub query
{
	my ($sql) = @_;
	return $node->safe_psql('postgres', $sql);
}

my (undef, undef, $error) = $node->psql('postgres', <<'SQL');
\set VERBOSITY verbose
BEGIN; SELECT idem_begin('open'), charge('{}'); PREPARE TRANSACTION 'open';
SQL
like($error, qr/ID004: .*autocommit/s, 'an open claim cannot be prepared');
is(query(q{SELECT count(*), (idem_lookup('open')).outcome FROM pg_prepared_xacts}),
	'0|absent', 'and is rolled back');

query(<<'SQL');
BEGIN; SELECT pay('kept'); PREPARE TRANSACTION 'kept';
BEGIN; SELECT pay('undone'); PREPARE TRANSACTION 'undone';
BEGIN; SELECT idem_begin('nested', '{"amount": 100}'); SAVEPOINT s;
SELECT idem_finish('nested', charge('{"key": "nested"}')); PREPARE TRANSACTION 'nested';
SQL
my $token = query(
	q{BEGIN; SELECT token FROM idem_begin('leased', lease => '1h'); PREPARE TRANSACTION 'leased'});

my $retry_all = q{SELECT (pay(key)).outcome FROM unnest('{kept, undone, nested}'::text[]) AS key};
is(query($retry_all), "in_progress\nin_progress\nin_progress", 'prepared keys are in progress');
$node->stop('immediate');
$node->start;
is(query($retry_all), "in_progress\nin_progress\nin_progress", 'after a crash too');

my $waiter = IdemConnection->new($node->connstr('postgres'));
my $is_waiting = "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
my $finish = "SELECT outcome FROM idem_finish('leased', token => '$token')";

if (differs('uncommitted_keys'))
{
	is($waiter->rows_or_error($finish), 'ID003', 'the token of a prepared lease is not known yet');
	query(q{COMMIT PREPARED 'leased'});
	$waiter->ask($finish);
}
else
{
	$waiter->ask($finish);
	wait_for($node, $is_waiting, 'a token waits for its prepared lease');
	query(q{COMMIT PREPARED 'leased'});
}
is($waiter->answer, 'new', 'it finishes once the lease is committed');

$waiter->ask(q{SELECT outcome FROM pay('kept', wait => '1h')});
wait_for($node, $is_waiting, 'a retry waits for the prepared payment');
query(q{COMMIT PREPARED 'kept'; COMMIT PREPARED 'nested'; ROLLBACK PREPARED 'undone'});
is($waiter->answer, 'replay', 'and replays it');
$waiter->hang_up;

is(query($retry_all), "replay\nnew\nreplay", 'only the key that was rolled back runs again');
is(query(q{SELECT string_agg(key, ' ' ORDER BY key) FROM payments}),
	'kept nested undone', 'one payment for each key');

done_testing();
