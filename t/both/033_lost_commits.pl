# Where the promise ends: a copy that lacks the latest commits lacks their keys and their work alike.
use strict;
use warnings;

use IdemClients;
use IdemConnection;
use IdemTest qw(start_node create_payments wait_for);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_node('primary', init => { allows_streaming => 1, has_archiving => 1 }, conf => 'max_connections = 30');
create_payments($primary);
$primary->backup('base');

my ($standby, $restored) = map { PostgreSQL::Test::Cluster->new($_) } qw(standby restored);
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;
$restored->init_from_backup($primary, 'base', has_restoring => 1, standby => 0);
$restored->append_conf('postgresql.conf', "recovery_target_name = 'midway'\nrecovery_target_action = promote");
$_->append_conf('postgresql.conf', 'archive_mode = off') for $standby, $restored;

sub on_primary { return $primary->safe_psql('postgres', shift); }

# Both copies end at a moment when the clients are at work.
my $clients = IdemClients->start('busy', $primary->connstr('postgres'));
$clients->await(new => 50);
on_primary("SELECT pg_create_restore_point('midway')");
$primary->wait_for_catchup($standby);
$standby->stop;
$clients->stop_and_check($primary);

on_primary("SELECT pay('too late')");
my $token = on_primary("SELECT token FROM idem_begin('leased too late', lease => '1h')");
my $last_segment = on_primary('SELECT pg_walfile_name(pg_switch_wal())');
wait_for($primary, "SELECT last_archived_wal >= '$last_segment' FROM pg_stat_archiver", 'the WAL is archived');
$primary->stop('immediate');

$standby->start;
$standby->promote;
$restored->start;
wait_for($restored, 'SELECT NOT pg_is_in_recovery()', 'the restore reaches its target');

for ([ $standby, 'asynchronous standby' ], [ $restored, 'restore to an earlier time' ])
{
	my ($node, $name) = @$_;
	my $db = IdemConnection->new($node->connstr('postgres'));

	# A key of idem_once has no response.
	is($db->query(<<'SQL'), 't|0', "$name: every completed key has its payment, and every payment its key");
SELECT count(*) >= 50,
       count(*) FILTER (WHERE id IS NULL OR status IS NULL OR response <> jsonb_build_object('payment_id', id))
FROM payments FULL JOIN (SELECT * FROM idempotency.keys WHERE status = 'completed') completed USING (key)
SQL
	is($db->query("SELECT outcome FROM pay('too late')"), 'new', "$name: a lost key runs again");
	is($db->query("SELECT count(*) FROM payments WHERE key = 'too late'"), 1, "$name: and has one payment");
	is($db->rows_or_error("SELECT idem_finish('leased too late', token => '$token')"),
		'ID003', "$name: the token of a lost lease is refused");
	$db->hang_up;
}

done_testing();
