# Commits' waits are cancelled throughout, and the primary dies with its standby behind.
use strict;
use warnings;

use IdemClients;
use IdemTest qw(start_node create_payments wait_for);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_node('primary', init => { allows_streaming => 1 }, conf => 'max_connections = 30');
create_payments($primary);
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;
$primary->append_conf('postgresql.conf', "synchronous_standby_names = 'standby'");
$primary->restart;
wait_for($primary, "SELECT sync_state = 'sync' FROM pg_stat_replication", 'the standby is synchronous');

sub cancel
{
	my ($condition) = @_;
	return $primary->safe_psql('postgres',
		"SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE application_name = 'client' AND $condition");
}

sub payments { return shift->safe_psql('postgres', 'SELECT count(*) FROM payments'); }

# A client takes the warning of a cancelled commit, 01000, for no answer, and retries.
my $clients = IdemClients->start('failover', $primary->connstr('postgres'),
	attempt => sub { my ($run, $key) = @_; return split /\|/, $run->("SELECT outcome, response FROM pay('$key')"); });
$clients->await(new => 50, sub { cancel('random() < 0.3') });

$standby->stop;
$clients->await('01000' => 1, sub { cancel("wait_event = 'SyncRep'") });

# Each retry of the unconfirmed payment ends with an error, where it would otherwise be a replay.
my $cancels = 0;
$clients->await(57014 => 10, sub { $cancels += cancel("wait_event = 'SyncRep'"); die 'retries do not wait' if $cancels > 200; });
my $paid = payments($primary);
$primary->stop('immediate');

$standby->start;
cmp_ok(payments($standby), '<', $paid, 'the failover loses a payment');
$standby->promote;
$clients->redirect($standby->connstr('postgres'));
$clients->await(new => 50);
$clients->stop_and_check($standby, qw(lost 57P01 57014 01000));

done_testing();
