# A prepared transaction keeps its keys, and cannot be prepared with an open claim.
use strict;
use warnings;

use IdemTest qw(start_node create_payments wait_for);
use IPC::Run;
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

my $answers = '';
my $waiter = IPC::Run::start(
	[
		'psql', '-XAt', '-d', $node->connstr('postgres'),
		'-c', "SELECT outcome FROM idem_finish('leased', token => '$token')",
		'-c', q{SELECT outcome FROM pay('kept', wait => '1h')}
	],
	'>', \$answers);
my $is_waiting = q{SELECT count(*) = 1 FROM pg_stat_activity
	WHERE wait_event = 'transactionid' AND query LIKE };
wait_for($node, "$is_waiting '%leased%'", 'a token waits for its prepared lease');
query(q{COMMIT PREPARED 'leased'});
wait_for($node, "$is_waiting '%kept%'", 'a retry waits for the prepared payment');
query(q{COMMIT PREPARED 'kept'; COMMIT PREPARED 'nested'; ROLLBACK PREPARED 'undone'});
$waiter->finish;
is($answers, "new\nreplay\n", 'the token finishes and the retry replays');

is(query($retry_all), "replay\nnew\nreplay", 'only the key that was rolled back runs again');
is(query(q{SELECT string_agg(key, ' ' ORDER BY key) FROM payments}),
	'kept nested undone', 'one payment for each key');

done_testing();
