# The worker's ordinary work, with nothing preloaded.
use strict;
use warnings;

use IdemTest qw(start_node wait_for);
use PurgeTest
  qw($LAUNCHER add_database add_expired stored_keys wait_until_purged wait_for_rounds launcher_pid configure log_since);
use Test::More;

my $node = start_node('purge', conf => <<'CONF');
idempotency.purge_interval = 1h
idempotency.purge_batch_size = 100
autovacuum = off
max_worker_processes = 2
max_logical_replication_workers = 0
CONF

sub query { return $node->safe_psql('postgres', shift); }
sub next_xid { return query('SELECT pg_snapshot_xmax(pg_current_snapshot())'); }

is(query("SELECT count(*) FROM $LAUNCHER"), 0, 'no launcher before the first use');
query("SELECT idem_lookup('k')");
my $launcher = launcher_pid($node);
is(query("SELECT datname IS NULL FROM $LAUNCHER"), 't', 'the launcher is in no database');
wait_for($node, 'SELECT last_purge_at IS NOT NULL FROM idem_stats()', 'the first use starts a purge');

add_expired($node, 'postgres', 1050);
query(<<'SQL');
SELECT idem_once('live');
SELECT idem_begin('leased', lease => '1h', ttl => '1 microsecond');
SELECT idem_begin('abandoned', lease => '1 microsecond', ttl => '1 microsecond');
BEGIN;
SELECT idem_begin('halfway', lease => '1h', ttl => '1 microsecond');
SELECT idem_checkpoint('halfway', '1'), idem_release('halfway');
SELECT idem_begin('released', lease => '1h', ttl => '1h'), idem_release('released');
SELECT idem_begin('given up', lease => '1h', ttl => '1 microsecond'), idem_release('given up');
COMMIT;
SQL
is(query('SELECT purged FROM idem_stats()'), 0, 'nothing is purged before the interval is over');

my $xid = next_xid();
configure($node, 'idempotency.purge_interval = 50ms');
wait_for($node, 'SELECT purged = 1051 FROM idem_stats()', 'a reload shortens the sleep');
cmp_ok(next_xid() - $xid, '>=', 11, 'each batch is a transaction');
wait_for($node, <<'SQL', 'the deletes reach the statistics, and no row was read in sequence');
SELECT n_tup_del = 1051 AND n_dead_tup >= 1051 AND seq_tup_read = 0
FROM pg_stat_all_tables WHERE relid = 'idempotency.key_store'::regclass
SQL
is( query("SELECT string_agg(key, ' ' ORDER BY key) FROM idempotency.key_store"),
	'abandoned halfway leased live released',
	'live and unfinished keys stay');

my $offset = -s $node->logfile;
$xid = next_xid();
wait_for_rounds($node);
is(log_since($node, $offset), '', 'an idle purge logs nothing');
is(next_xid(), $xid, 'and takes no transaction id');

my @databases = map { "shop$_" } 1 .. 4;
add_database($node, $_) for @databases;
add_expired($node, $_, 250) for @databases;
wait_until_purged($node, $_, "$_, created later, is purged") for @databases;
unlike(log_since($node, 0), qr/worker slot/, 'two slots serve all of them');

query('DROP EXTENSION idempotency');
add_expired($node, 'shop1', 1);
wait_until_purged($node, 'shop1', 'the purge goes on after a DROP EXTENSION elsewhere');
query('CREATE SCHEMA other; CREATE EXTENSION idempotency WITH SCHEMA other');
query("SELECT other.idem_once('k', ttl => '1 microsecond')");
wait_until_purged($node, 'postgres', 'a new install is purged');
query('DROP EXTENSION idempotency; CREATE EXTENSION idempotency');

query('ALTER DATABASE shop1 SET idempotency.purge = off');
wait_for_rounds($node);
add_expired($node, 'shop1', 3);
wait_for_rounds($node);
is(stored_keys($node, 'shop1'), 3, 'the purge can be turned off for one database');
is( $node->safe_psql('shop1', <<'SQL'), "0|absent\nt", 'whose expired keys count as absent');
SELECT (SELECT count(*) FROM idempotency.keys), outcome FROM idem_lookup('old-1');
SELECT idem_once('old-1', '"another request"');
SQL

query('ALTER DATABASE postgres SET idempotency.purge = on');
configure($node, 'idempotency.purge = off');
wait_for_rounds($node);
add_expired($node, 'shop2', 3);
wait_for_rounds($node);
is(stored_keys($node, 'shop2'), 3, 'or for all but one');
configure($node, 'idempotency.purge = on');
wait_until_purged($node, 'shop2', 'and on again');

is(launcher_pid($node), $launcher, 'one launcher did all this');

done_testing();
