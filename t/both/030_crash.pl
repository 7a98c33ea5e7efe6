# The server crashes under clients that keep retrying.
use strict;
use warnings;

use IdemAttempts qw(any_attempt_or_spend);
use IdemClients;
use IdemConnection;
use IdemSample;
use IdemTest qw(start_node create_payments);
use Test::More;

my $node = start_node('crash', conf => "max_prepared_transactions = 2\nautovacuum = off");
my $connstr = $node->connstr('postgres');
create_payments($node);

sub query { return $node->safe_psql('postgres', shift); }

sub crash
{
	$node->stop('immediate');
	$node->start;
	return;
}

# One killed process takes the whole server down.
sub crash_by_killing
{
	my ($pid) = @_;
	my $log_size = -s $node->logfile;

	kill 'KILL', $pid or die "could not kill $pid: $!";
	$node->wait_for_log(qr/database system is shut down/, $log_size);
	$node->stop('immediate', fail_ok => 1);
	$node->start;
	return;
}

my $sample = IdemSample->store($connstr);
my ($claiming, $finishing) = map { IdemConnection->new($connstr) } 1 .. 2;
$claiming->query(q(BEGIN; SELECT idem_begin('claimed'), charge('{"key": "claimed"}')));
$finishing->query("BEGIN; SELECT pay('finished')");
my %prepared = map { $_ => query("BEGIN; SELECT response FROM pay('$_'); PREPARE TRANSACTION '$_'") }
  qw(commits aborts);

my $clients = IdemClients->start('crash', $connstr, attempt => \&any_attempt_or_spend);
for (1 .. 4)
{
	$clients->await(new => 25);
	crash();
}
for (1 .. 2)
{
	$clients->await(new => 25);
	crash_by_killing(query("SELECT min(pid) FROM pg_stat_activity WHERE application_name = 'client'"));
}
$clients->await(new => 25);
$clients->await(interrupted => 1);
$clients->stop_and_check($node, qw(interrupted ID003 lost 57P01 57P02));

$sample->check($connstr, 'after the crashes');

is(query("SELECT outcome FROM pay('$_')"), 'new', "a key that was $_ but not committed is free")
  for qw(claimed finished);
is(query("SELECT outcome FROM pay('$_')"), 'in_progress', "a prepared transaction that later $_ keeps its key")
  for qw(commits aborts);
query("COMMIT PREPARED 'commits'; ROLLBACK PREPARED 'aborts'");
is(query("SELECT outcome, response FROM pay('commits')"), "replay|$prepared{commits}", 'its commit replays');
is(query("SELECT outcome FROM pay('aborts')"), 'new', 'its rollback frees the key');

# Where the promise ends. With the WAL writer stopped, an asynchronous commit stays in memory.
my $wal_writer = query("CHECKPOINT; SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
kill 'STOP', $wal_writer or die "could not stop $wal_writer: $!";
is(query("SET synchronous_commit = off; SELECT outcome FROM pay('unflushed'); SELECT outcome FROM pay('unflushed')"),
	"new\nreplay", 'synchronous_commit = off: a commit that is not on disk replays');
crash_by_killing($wal_writer);
is(query("SELECT outcome, (SELECT count(*) FROM payments WHERE key = 'unflushed') FROM idem_lookup('unflushed')"),
	'absent|0', 'synchronous_commit = off: a crash loses the key and its payment together');

is(query('SELECT key FROM payments GROUP BY key HAVING count(*) > 1'), '', 'no key has paid twice');

$_->hang_up for $claiming, $finishing;
done_testing();
