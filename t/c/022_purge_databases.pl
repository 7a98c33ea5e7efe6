# Databases that the purge must skip, or that could break or mislead it.
use strict;
use warnings;

use IdemTest qw(start_node);
use PurgeTest
  qw(add_database add_expired wait_until_purged wait_for_rounds launcher_pid configure log_since);
use Test::More;

# The server's own launchers would complain of the time limits that the test sets.
my $node = start_node('databases', conf => <<'CONF');
idempotency.purge_interval = 20ms
autovacuum = off
max_logical_replication_workers = 0
CONF

sub query { return $node->safe_psql('postgres', shift); }

add_database($node, 'shop');
query('SELECT idem_stats()');
my $launcher = launcher_pid($node);
my $shop = $node->background_psql('shop');
$shop->set_query_timer_restart;

sub keys_in_shop { return $shop->query_safe('SELECT count(*) FROM idempotency.key_store'); }

# Leaves expired keys in shop, which the purge meets only after the given step.
# Returns what was logged from then on, once every database has had its turn.
sub purge_after
{
	my ($step) = @_;

	query('ALTER DATABASE shop SET idempotency.purge = off');
	wait_for_rounds($node);
	add_expired($node, 'shop', 3000);
	$step->();
	wait_for_rounds($node);

	my $offset = -s $node->logfile;
	query('ALTER DATABASE shop RESET idempotency.purge');
	wait_for_rounds($node);
	return log_since($node, $offset);
}

# Only visits commit there. Not even one that has no purging to do should come every interval.
query('CREATE DATABASE plain; ALTER DATABASE plain SET idempotency.purge = off');
my $start = query('SELECT now()');
for (1 .. 3)
{
	my $commits = "xact_commit FROM pg_stat_database WHERE datname = 'plain'";

	$node->poll_query_until('postgres', 'SELECT ' . query("SELECT $commits") . " < $commits")
	  or die 'no visit';
}
is(query("SELECT now() - '$start' >= 60 * interval '20ms'"),
	't', 'a database without the extension is rarely visited');

for my $case ([ 'IS_TEMPLATE', 'true', 'false' ], [ 'ALLOW_CONNECTIONS', 'false', 'true' ])
{
	my ($option, $closed, $open) = @$case;

	is(purge_after(sub { query("ALTER DATABASE shop $option $closed") }),
		'', "$option $closed: nothing is logged");
	is(keys_in_shop(), 3000, "$option $closed: the database is skipped");
	query("ALTER DATABASE shop $option $open");
	wait_until_purged($node, 'shop', "$option $open: it is purged again");
}

is(purge_after(sub { $shop->query_safe('BEGIN; LOCK idempotency.key_store') }),
	'', 'a locked table is skipped in silence, and others get their turn');
$shop->query_safe('COMMIT');
wait_until_purged($node, 'shop', 'it is purged once unlocked');

purge_after(
	sub { $shop->query_safe("BEGIN; SELECT FROM idempotency.key_store WHERE key = 'old-1' FOR SHARE") });
$node->poll_query_until('shop', 'SELECT count(*) <= 1 FROM idempotency.key_store');
is(keys_in_shop(), 1, 'a locked row is passed over');
$shop->query_safe('COMMIT');
wait_until_purged($node, 'shop', 'and purged once unlocked');

like(
	purge_after(sub { $shop->query_safe('ALTER TABLE idempotency.key_store DROP lease_xid') }),
	qr/ERROR: +table "key_store" is not as extension/,
	'a database that fails is logged, and others get their turn');
$shop->query_safe('DROP EXTENSION idempotency; CREATE EXTENSION idempotency');

$shop->query_safe('BEGIN; ALTER INDEX idempotency.key_store_expiry SET TABLESPACE pg_default');
ok($node->wait_for_log(qr/canceling statement due to lock timeout/), 'a locked index is given up on');
add_expired($node, 'postgres', 3);
wait_until_purged($node, 'postgres', 'and others get their turn');
$shop->query_safe('COMMIT');

$shop->query_safe(<<'SQL');
CREATE SCHEMA decoy;
CREATE TABLE decoy.key_store AS SELECT now() - interval '1 day' AS expires_at;
CREATE INDEX key_store_expiry ON decoy.key_store (expires_at);
CREATE FUNCTION decoy.now() RETURNS timestamptz RETURN 'infinity'::timestamptz;
CREATE FUNCTION decoy.clock_timestamp() RETURNS timestamptz RETURN 'infinity'::timestamptz;
CREATE ROLE powerless;
SELECT idem_once('live');
SQL
my $log = purge_after(sub { query(<<'SQL') });
ALTER DATABASE shop CONNECTION LIMIT 0;
ALTER DATABASE shop SET search_path = decoy, pg_catalog;
ALTER DATABASE shop SET role = powerless;
ALTER DATABASE shop SET default_transaction_read_only = on;
ALTER DATABASE shop SET default_transaction_isolation = serializable;
ALTER DATABASE shop SET default_transaction_deferrable = on;
SELECT format('ALTER DATABASE shop SET %s = 1', name) FROM pg_settings
WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout') \gexec
SQL
is($log, '', "a database's own settings cause no complaint");
is($shop->query_safe('SELECT key FROM idempotency.key_store'), 'live', 'its expired keys go');
is($shop->query_safe('SELECT count(*) FROM decoy.key_store'), 1, 'and nothing else');
query('ALTER DATABASE shop RESET ALL');

# The launcher, being in no database, cannot read a value that is stored out of line.
query(<<'SQL');
DO $$
DECLARE
    roles text;
BEGIN
    FOR n IN 1 .. 1500 LOOP
        EXECUTE format('CREATE ROLE tenant%s', n);
    END LOOP;
    SELECT string_agg(rolname, ',' ORDER BY md5(rolname)) INTO roles
    FROM pg_roles WHERE rolname LIKE 'tenant%';
    EXECUTE 'GRANT CONNECT ON DATABASE shop TO ' || roles;
END $$;
SQL
is(query("SELECT pg_relation_size(reltoastrelid) > 0 FROM pg_class WHERE relname = 'pg_database'"),
	't', 'a long list of grants is toasted');
add_expired($node, 'shop', 3);
wait_until_purged($node, 'shop', 'and its database purged');

# The same for the whole server. No standby ever confirms a commit. Our own sessions start first,
# since transaction_timeout also limits a session's start, before its options apply.
my @time_limits = split /\n/,
  query("SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout')");
$shop->quit;
my ($exempt, $maintenance) = map { $node->background_psql('shop') } 1 .. 2;
$_->query_safe(join ';', 'SET synchronous_commit = local', 'SET default_transaction_read_only = off',
	"SET default_transaction_isolation = 'read committed'", map { "SET $_ = 0" } @time_limits)
  for $exempt, $maintenance;

# The session's timer ends a wait in vain.
sub await
{
	my ($condition) = @_;

	1 while $exempt->query_safe("SELECT $condition FROM pg_sleep(0.01)") ne 't';
	return 1;
}

sub purges_again
{
	$exempt->query_safe("SELECT count(idem_once(n::text, ttl => '1us')) FROM generate_series(1, 3000) n");
	return await('NOT EXISTS (SELECT FROM idempotency.key_store WHERE expires_at < now())');
}

my $offset = -s $node->logfile;
configure($node, 'default_transaction_read_only = on', 'default_transaction_isolation = serializable',
	'synchronous_standby_names = nobody', map { "$_ = 1" } @time_limits);
await("current_setting('synchronous_standby_names') = 'nobody'");
purges_again() for 1 .. 2;

$maintenance->query_safe('BEGIN; LOCK pg_database');
await("EXISTS (SELECT FROM pg_locks WHERE relation = 'pg_database'::regclass AND now() > waitstart + '10ms')");
$maintenance->query_safe('COMMIT; VACUUM FULL pg_database');

ok(purges_again(), "the server's settings do not stop the purge");
unlike(log_since($node, $offset), qr/ERROR|FATAL|WARNING/, 'nor make it complain');
is($exempt->query_safe("SELECT pid FROM pg_stat_get_activity($launcher)"), $launcher, 'one launcher lived through all this');
$_->quit for $exempt, $maintenance;

done_testing();
