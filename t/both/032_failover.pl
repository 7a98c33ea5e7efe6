# The primary dies under clients that keep retrying, and its synchronous standby takes over.
use strict;
use warnings;

use IdemAttempts qw(any_attempt_or_spend);
use IdemClients;
use IdemConnection;
use IdemSample;
use IdemTest qw(start_node differs create_payments wait_for);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_node('primary', init => { allows_streaming => 1 }, conf => <<'CONF');
max_connections = 30
max_prepared_transactions = 2
synchronous_standby_names = 'standby'
synchronous_commit = local
CONF
create_payments($primary);
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->append_conf('postgresql.conf', "synchronous_standby_names = ''");

sub on_primary { return $primary->safe_psql('postgres', shift); }
sub on_standby { return $standby->safe_psql('postgres', shift); }

# From here on commits wait for the standby, which has yet to start.
on_primary('ALTER ROLE CURRENT_USER SET synchronous_commit = on');

my $waiting = IdemConnection->new($primary->connstr('postgres'));
$waiting->ask("SELECT pay('unconfirmed')");
wait_for($primary, "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
	'a commit waits for the standby');
is(on_primary("SELECT outcome FROM pay('unconfirmed')"), 'in_progress', 'it does not replay meanwhile');

# PostgreSQL can't undo the local commit.
on_primary("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
is(eval { $waiting->answer } // $@, "01000\n", 'cancelling the wait is a warning');
is(on_primary("SELECT outcome FROM pay('unconfirmed', wait => '0')"),
	differs('durability') ? 'replay' : 'in_progress',
	'what a retry is told of a commit that the standby lacks');

$standby->start;
my $sample = IdemSample->store($primary->connstr('postgres'));
my %prepared = map { $_ => on_primary("BEGIN; SELECT response FROM pay('$_'); PREPARE TRANSACTION '$_'") }
  qw(commits aborts);
$waiting->query("BEGIN; SELECT pay('uncommitted')");
on_primary("SELECT pay('later')");

$primary->wait_for_catchup($standby);
is( on_standby("SELECT outcome FROM unnest('{paid, leased, released, commits, unknown}'::text[]) k, idem_lookup(k)"),
	join("\n", qw(completed in_progress abandoned), differs('uncommitted_keys') ? 'absent' : 'in_progress', 'absent'),
	'the standby answers lookups');

# This connection lives through the promotion.
my $early = IdemConnection->new($standby->connstr('postgres'));
is($early->rows_or_error("SELECT pay('promoted')"), '25006', 'the standby gives out no key');

my $clients = IdemClients->start('failover', $primary->connstr('postgres'), attempt => \&any_attempt_or_spend);
$clients->await(new => 100);
$primary->stop('immediate');
$clients->redirect($standby->connstr('postgres'));
$clients->await(25006 => 5);
$standby->promote;
$clients->await(new => 100);
$clients->await(interrupted => 1);

# A standby refuses SERIALIZABLE with 0A000.
$clients->stop_and_check($standby, qw(interrupted ID003 lost 57P01 25006 0A000));

is($early->rows_or_error("SELECT outcome FROM pay('promoted')"), 'new', 'once promoted, it does');
$sample->check($standby->connstr('postgres'), 'after the failover');
is(on_standby("SELECT outcome FROM pay('uncommitted')"), 'new', 'a key that was not committed is free');

is(on_standby("SELECT outcome FROM pay('$_')"), 'in_progress', "a prepared transaction that later $_ keeps its key")
  for qw(commits aborts);
$early->ask("SELECT outcome, response FROM pay('commits', wait => '1h')");
wait_for($standby, "SELECT count(*) = 1 FROM pg_locks WHERE NOT granted", 'a retry waits for it');
on_standby("COMMIT PREPARED 'commits'; ROLLBACK PREPARED 'aborts'");
is($early->answer, "replay|$prepared{commits}", 'its commit replays what the old primary answered');
is(on_standby("SELECT outcome FROM pay('aborts')"), 'new', 'its rollback frees the key');

is(on_standby('SELECT key FROM payments GROUP BY key HAVING count(*) > 1'), '', 'no key has paid twice');

$_->hang_up for $waiting, $early;
done_testing();
