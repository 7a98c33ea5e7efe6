# The portable edition purges as it goes, and pg_cron can do it instead.
use strict;
use warnings;

use IdemTest qw(portable_script wait_for);
use Markdown qw(sql_blocks);
use PortableTest qw(start_host create_hosted_database as_role connect_as);
use Test::More;

my $node = start_host('host', conf => 'autovacuum = off');
as_role($node, 'admin', portable_script() . <<'SQL');
GRANT USAGE ON SCHEMA idempotency TO app;
CREATE FUNCTION expire(prefix text, keys integer) RETURNS bigint LANGUAGE sql
RETURN (SELECT count(idem_once(prefix || n, ttl => '1us')) FROM generate_series(1, keys) AS n);
SQL
my $rows = 'SELECT count(*) FROM idempotency.key_store';
my $quietly = 'SET idempotency.purge = off;';

my %calls = (
	once => "idem_once('%s', ttl => '1us')",
	scoped => "idem_once('welcome', scope => '%s', ttl => '1us')",
	call => "idem_call('%s', 'echo', ttl => '1us')",
	lease => "idem_begin('%1\$s', ttl => '1us', lease => '1h'), idem_finish('%1\$s')");
for my $level ('READ COMMITTED', 'SERIALIZABLE')
{
	for my $kind (sort keys %calls)
	{
		as_role($node, 'admin', "$quietly TRUNCATE idempotency.key_store; SELECT idem_once('live'), expire('backlog', 500)");
		as_role($node, 'app', "SET default_transaction_isolation = '$level';" . join '',
			map { sprintf "SELECT $calls{$kind};\n", "key-$_" } 1 .. 600);
		cmp_ok(as_role($node, 'admin', $rows), '<', 200, "$kind at $level works off a backlog and keeps up");
		is(as_role($node, 'app', "SELECT idem_once('live')"), 'f', 'and leaves a live key');
	}
}

as_role($node, 'admin', "$quietly TRUNCATE idempotency.key_store; SELECT expire('old', 300)");
is(as_role($node, 'admin', $rows), 300, 'the setting turns it off');

my ($one, $two) = map { connect_as($node, 'admin') } 1 .. 2;
my $store = "SELECT count(idem_once('%s' || n)) FROM generate_series(1, 200) AS n";
$one->query("BEGIN; SELECT FROM idempotency.key_store WHERE key = 'old1' FOR UPDATE");
$two->query(sprintf $store, 'a');
is($two->query("$rows WHERE key LIKE 'old%'"), 1, 'it passes a locked row');
$one->query('COMMIT');
is($two->query('SELECT idem_purge(10)'), 1, 'which idem_purge goes back for');

as_role($node, 'admin', "$quietly SELECT expire('stale', 300)");
$one->query('BEGIN ISOLATION LEVEL REPEATABLE READ; ' . sprintf $store, 'b');
is($two->query('SELECT idem_purge()'), 300, 'a transaction locks no expired row before its commit');
is($one->rows_or_error('COMMIT'), '', 'and does not fail on rows that have gone since its snapshot');

# A rollback does not move the position back, and requests find keys behind it only by chance.
my $purgeable = q{BEGIN; SELECT idem_purge(); DO $$ BEGIN PERFORM setval('idempotency.purge_position', 0); END $$; ROLLBACK};

as_role($node, 'admin', "$quietly SELECT expire('early', 300)");
for my $order ("$store; SET CONSTRAINTS ALL IMMEDIATE", "SET CONSTRAINTS ALL IMMEDIATE; $store")
{
	my $fresh = connect_as($node, 'admin');

	$fresh->query('BEGIN; ' . sprintf $order, 'c');
	is($two->query($purgeable), 300, 'SET CONSTRAINTS starts no purge');
	$fresh->query('ROLLBACK');
	$fresh->hang_up;
}

$one->query("$quietly SELECT count(idem_begin('left' || n, lease => '1us')) FROM generate_series(1, 200) AS n");
{
	my $fresh = connect_as($node, 'admin');

	$fresh->query('BEGIN; SET CONSTRAINTS ALL IMMEDIATE');
	is($fresh->query("SELECT sum((idem_begin('left' || n, lease => '1h')).attempt) FROM generate_series(1, 200) AS n"),
		400, 'abandoned keys are taken over');
	is($two->query($purgeable), 300, 'which starts no purge under immediate constraints');
	$fresh->query('ROLLBACK');

	$fresh->query(sprintf "DO \$\$ BEGIN SET CONSTRAINTS ALL DEFERRED; PERFORM ($store); END \$\$", 'd');
	is($two->query("$rows WHERE key LIKE 'early%'"), 0, 'a transaction that defers its constraints does purge');
	$fresh->hang_up;
}

# Under an old snapshot the index keeps every deleted entry.
as_role($node, 'admin', "$quietly TRUNCATE idempotency.key_store; SELECT expire('many', 3000)");
$one->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my $read = "SELECT pg_stat_get_xact_tuples_returned('idempotency.key_store_expiry'::regclass)";
my @entries = map { [ split /\n/, $two->query("BEGIN; $read; SELECT idem_purge(100); $read; COMMIT") ] } 1 .. 31;
is(join(' ', map { $_->[1] } @entries), '100 ' x 30 . '0', 'a loop of idem_purge finds every key');
cmp_ok($entries[29][2] - $entries[29][0], '<', 300, 'and a late call does not pass the deleted ones again');
$_->hang_up for $one, $two;

SKIP:
{
	skip 'this server has no pg_cron', 4
	  unless $node->safe_psql('shop', "SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_cron'");

	$node->append_conf('postgresql.conf',
		"shared_preload_libraries = pg_cron\ncron.database_name = shop\ncron.use_background_workers = on");
	$node->restart;
	$node->safe_psql('shop', 'CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO admin');
	as_role($node, 'admin', "$quietly SELECT idem_once('live'), expire('due', 300)");
	is(as_role($node, 'admin', $rows), 301, 'there are keys to purge');

	create_hosted_database($node, 'orders');
	as_role($node, 'admin', portable_script() . "$quietly SELECT idem_once('live'), idem_once('due', ttl => '1us')", 'orders');
	is(as_role($node, 'admin', $rows, 'orders'), 2, 'and in a database that pg_cron is not in');
	$node->safe_psql('shop', 'GRANT EXECUTE ON FUNCTION cron.schedule_in_database TO admin');

	# The jobs run when the next minute starts.
	as_role($node, 'admin', $_->{sql}) for grep { $_->{sql} =~ /cron\.schedule/ } sql_blocks('docs/portable.md');
	wait_for($node, "SELECT array_agg(key) = '{live}' FROM idempotency.key_store", "the documented job purges $_", $_)
	  for qw(shop orders);
}

done_testing();
