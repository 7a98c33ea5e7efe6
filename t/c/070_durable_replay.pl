# No answer says that work is done while its commit could still be lost.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node create_payments wait_for);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_node('primary', init => { allows_streaming => 1 }, conf => <<'CONF');
max_connections = 30
max_prepared_transactions = 1
autovacuum = off
idempotency.purge = off
CONF
create_payments($primary);
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

my $WAITING = "pg_stat_activity WHERE wait_event = 'SyncRep'";

sub query { return $primary->safe_psql('postgres', shift); }
sub connection { return IdemConnection->new($primary->connstr('postgres')); }
sub answer_of { my ($connection) = @_; return eval { $connection->answer } // $@ =~ s/\n\z//r; }

# Runs a statement until it waits for the standby, and returns its connection.
sub blocked
{
	my ($sql, $name) = @_;
	my $connection = connection();
	my $pid = $connection->query('SELECT pg_backend_pid()');

	$connection->ask($sql);
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	wait_for($primary, "SELECT EXISTS (SELECT FROM $WAITING AND pid = $pid)", "$name waits for the standby")
	  or BAIL_OUT('nothing waits');
	return $connection;
}

# Commits on the primary alone, by cancelling or terminating the commit's wait.
sub commit_unconfirmed
{
	my ($sql, $signal) = @_;
	my $connection = blocked($sql, "the commit of $sql");

	query("SELECT pg_${signal}_backend(pid) FROM $WAITING");
	answer_of($connection);
	$connection->hang_up;
	$primary->poll_query_until('postgres', 'SELECT count(backend_xid) = 0 FROM pg_stat_activity')
	  or die 'the transaction did not end';
	return;
}

# What a statement gives. The default timeout only keeps a wrong wait from hanging the test.
sub promptly
{
	my ($sql, $timeout) = @_;
	my $connection = connection();

	$connection->query("SET statement_timeout = '" . ($timeout // '60s') . "'");
	my $answer = $connection->rows_or_error($sql);
	$connection->hang_up;
	return $answer;
}

$primary->append_conf('postgresql.conf', "synchronous_standby_names = 'standby'");
$primary->restart;
wait_for($primary, "SELECT sync_state = 'sync' FROM pg_stat_replication", 'the standby is synchronous');
query("SELECT pay('confirmed')");
is(query("SELECT outcome FROM pay('confirmed')"), 'replay', 'a confirmed key replays');
$standby->stop;

commit_unconfirmed("SELECT pay('cancelled')", 'cancel');
commit_unconfirmed("SELECT pay('terminated')", 'terminate');
commit_unconfirmed("SELECT idem_once('once')", 'cancel');
commit_unconfirmed("SELECT idem_call('call', 'charge', '{}')", 'cancel');
query("SET synchronous_commit = local; BEGIN; SAVEPOINT s; SELECT pay('local'); COMMIT");
query("SET synchronous_commit = local; BEGIN; SELECT pay('prepared'); PREPARE TRANSACTION 'p'");
commit_unconfirmed("COMMIT PREPARED 'p'", 'cancel');

is(promptly("SELECT outcome FROM pay('confirmed')"), 'replay', 'a confirmed key replays without the standby');
is(promptly("SELECT outcome FROM pay('$_', wait => '10ms')"), 'in_progress', "$_: in_progress once wait runs out")
  for qw(cancelled terminated local prepared);
is(promptly("SELECT outcome FROM pay('cancelled', wait => '0')"), 'in_progress', 'and with a wait of zero');
is(promptly("SELECT outcome FROM pay('cancelled')", '200ms'), '57014', 'statement_timeout gives no answer');
is(promptly("SET synchronous_commit = $_; SELECT outcome FROM pay('cancelled')"),
	'replay', "a caller with synchronous_commit = $_ does not wait")
  for qw(off local);
is(promptly("SET synchronous_commit = $_; SELECT outcome FROM pay('cancelled', wait => '0')"),
	'in_progress', "one with $_ does")
  for qw(remote_write remote_apply);

query('SET synchronous_commit = local; VACUUM FREEZE idempotency.key_store');
is(promptly("SELECT outcome FROM pay('cancelled', wait => '0')"), 'in_progress', 'freezing confirms nothing');

my $cancelled = blocked("SELECT outcome FROM pay('cancelled')", 'a retry');
query("SELECT pg_cancel_backend(pid) FROM $WAITING");
is(answer_of($cancelled), '57014', 'a cancel gives no answer');
$cancelled->hang_up;

my %answers = (
	"SELECT outcome FROM pay('cancelled')" => 'replay',
	"SELECT outcome FROM pay('terminated', wait => '1h')" => 'replay',
	"SELECT outcome FROM idem_call('call', 'charge', '{}')" => 'replay',
	"SELECT idem_once('once')" => 'f',
	"SELECT outcome FROM idem_lookup('cancelled')" => 'completed',
	"SELECT outcome FROM idem_recover('cancelled')" => 'completed');
my %waiters = map { $_ => blocked($_, $_) } sort keys %answers;
is(query("SELECT count(*) FROM pg_locks WHERE relation = 'idempotency.key_store'::regclass"),
	0, 'the waiters hold no lock on the table');
$standby->start;
for my $sql (sort keys %waiters)
{
	is(answer_of($waiters{$sql}), $answers{$sql}, "$sql answers once the standby has the commit");
	$waiters{$sql}->hang_up;
}

# A transaction that stays open hides neither which later ones are durable, nor that it is not.
my $old = connection();
$old->query("SET synchronous_commit = local; BEGIN; SAVEPOINT s; SELECT pay('inside'); RELEASE s");
query("SELECT pay('beside')");
is(query("SELECT outcome FROM pay('beside')"), 'replay', 'a key replays beside an older transaction');
$standby->stop;
query("SET synchronous_commit = local; SELECT pay('newer')");
is(promptly("SELECT outcome FROM pay('beside')"), 'replay', 'without the standby too');
$old->query('COMMIT');
is(promptly("SELECT outcome FROM pay('inside', wait => '0')"), 'in_progress', 'a key from its savepoint does not');
$old->hang_up;

is(promptly("BEGIN; SELECT outcome FROM idem_redact('', 'newer') n, idem_lookup(repeat('newer', n::int))", '200ms'),
	'57014', "a redaction does not pass another's commit off as its own");

# A restart makes a commit visible that was still waiting.
my $lost = blocked("SELECT pay('restarted')", 'the commit before a crash');
$primary->stop('immediate');
$lost->hang_up;
$primary->start;
is(promptly("SELECT outcome FROM pay('restarted', wait => '0')"), 'in_progress', 'a restart confirms nothing');
my $retry = blocked("SELECT outcome FROM pay('restarted')", 'a retry after the restart');
$standby->start;
is(answer_of($retry), 'replay', 'it replays once the standby has caught up');

$standby->stop;
commit_unconfirmed("SELECT pay('given up')", 'cancel');
$retry->hang_up;
$retry = blocked("SELECT outcome FROM pay('given up')", 'another retry');
$primary->append_conf('postgresql.conf', "synchronous_standby_names = ''");
$primary->reload;
is(answer_of($retry), 'replay', 'doing without the standby releases it, as it does a commit');
$retry->hang_up;

# A statement that began before there was a standby has the old setting to its end.
my ($holder, $batch) = (connection(), connection());
$holder->query('SELECT pg_advisory_lock(1)');
$batch->ask("SELECT outcome FROM pay('meanwhile' || pg_advisory_lock(1)::text, wait => '0')");
wait_for($primary, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted', 'a statement is under way');
$primary->append_conf('postgresql.conf', "synchronous_standby_names = 'standby'");
$primary->reload;

# A checkpoint comes after the reload, in the process that announces it.
wait_for($primary, "SELECT current_setting('synchronous_standby_names') <> ''", 'a standby is named again');
query('CHECKPOINT; CHECKPOINT');
commit_unconfirmed("SELECT pay('meanwhile')", 'cancel');
$holder->hang_up;
is(answer_of($batch), 'in_progress', 'the statement does not replay without it');
$batch->hang_up;

done_testing();
