# Three patterns whose work must not grow too fast. It is counted here; ./run bench times it.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node wait_for);
use Test::More;

my $node = start_node('stress', conf => "autovacuum = off\nidempotency.purge = off");

sub query { return $node->safe_psql('postgres', shift); }
sub connection { return IdemConnection->new($node->connstr('postgres')); }

# A waiter sleeps through renewals, and looks for itself only once a second.
my $token = query("SELECT token FROM idem_begin('leased', lease => '1h')");
my $waiter = connection();
$waiter->query('BEGIN');
$waiter->ask(<<'SQL');
SELECT outcome, pg_stat_get_xact_numscans('idempotency.key_store_pkey'::regclass)
                < 10 + 3 * extract(epoch FROM clock_timestamp() - statement_timestamp())
FROM idem_begin('leased', wait => '1h')
SQL
my $asleep = "SELECT FROM pg_stat_activity WHERE wait_event = 'Extension' AND backend_type = 'client backend'";
wait_for($node, "SELECT EXISTS ($asleep AND now() - query_start > '1s')", 'a retry waits for a lease');
query("SELECT idem_checkpoint('leased', lease => '1h', token => '$token');" x 50);
query("SELECT idem_finish('leased', token => '$token')");
is($waiter->answer, 'replay|t', 'it does not poll');
is($waiter->query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), 0, 'and keeps no lock');
$waiter->hang_up;

my $next_multixact = 'CHECKPOINT; SELECT next_multixact_id FROM pg_control_checkpoint()';
my $before = query($next_multixact);
$token = query("SELECT token FROM idem_begin('renewed', lease => '1h')");
query(<<"SQL");
DO \$\$ BEGIN
    FOR step IN 1..100 LOOP
        BEGIN
            PERFORM idem_checkpoint('renewed', to_jsonb(step), token => '$token');
        EXCEPTION WHEN division_by_zero THEN NULL;
        END;
    END LOOP;
END \$\$
SQL

# The first write locks the row, and every later version inherits that lock.
cmp_ok(query($next_multixact) - $before, '<=', 2 * 100, 'a checkpoint under a savepoint uses two multixacts at most');
is(query("SELECT checkpoint FROM idem_lookup('renewed')"), 100, 'and the last one counts');

# Each call of idem_purge comes from a connection of its own, as it does from a scheduler.
query("SELECT count(idem_once('old-' || n, ttl => '1 microsecond')) FROM generate_series(1, 2000) n");
my ($snapshot, $locker) = (connection(), connection());
$snapshot->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$locker->query("BEGIN; SELECT FROM idempotency.key_store WHERE key = 'old-1' FOR UPDATE");
query('BEGIN; SELECT idem_purge(100); ROLLBACK');
$locker->query('COMMIT');

my ($purged, $entries, $batch) = (0, 0);
do
{
	($batch, my $read) = split /\|/,
	  query("SELECT idem_purge(100), pg_stat_get_xact_tuples_returned('idempotency.key_store_expiry'::regclass)");
	$purged += $batch;
	$entries += $read;
} while ($batch > 0);
is($purged, 2000, 'a loop of purges misses no key, not even one that was locked or came back');
cmp_ok($entries, '<=', 4 * 2000, 'and passes each entry a few times at most');
$_->hang_up for $snapshot, $locker;

done_testing();
