# The purge among busy callers.
use strict;
use warnings;

use IdemTest qw(start_node run_clients wait_for);
use List::Util qw(all);
use PurgeTest qw(stored_keys configure);
use Test::More;

my $node = start_node('load', conf => <<'CONF');
idempotency.purge_interval = 10ms
idempotency.purge_batch_size = 10
autovacuum_naptime = 1s
CONF

sub query { return $node->safe_psql('postgres', shift); }

# Each key is stored expired and then reused for good, while the worker and idem_purge go for it.
query('CREATE SEQUENCE turns');
run_clients($node, 'keys are reused under the purge', [ <<'SQL' ], '--client=8', '--transactions=400');
SELECT nextval('turns') AS turn \gset
SELECT idem_once(:turn::text, ttl => '1 microsecond');
SELECT idem_purge() WHERE :turn % 8 = 0;
SELECT 1 / idem_once(:turn::text, '"again"', ttl => '1h')::integer;
SQL
is(query('SELECT count(*) FROM idempotency.keys'), 3200, 'no reused key is deleted');
is(query('SELECT purged > 0, expired_reused > 0 FROM idem_stats()'),
	't|t', 'though each side won some of the races');

query('TRUNCATE idempotency.key_store');
configure($node, 'idempotency.purge_interval = 100ms', 'idempotency.purge_batch_size = 1000');

# The load goes on until its second half has added little. Unpurged or unvacuumed, it doubles all.
my $keys_a_second = 2000;
my @sizes;

sub has_levelled_off
{
	return 0 if @sizes < 10;

	my ($halfway, $now) = @sizes[ @sizes / 2 - 1, -1 ];
	return stored_keys($node, 'postgres') < 2 * $keys_a_second
	  && all { $now->[$_] <= 1.25 * $halfway->[$_] } keys @$now;
}

my $level;
while (!$level && @sizes < 90)
{
	run_clients($node, 'a second of steady load', [ <<'SQL' ], '--rate=100', '--transactions=100');
SELECT idem_once(gen_random_uuid()::text, ttl => '500ms') FROM generate_series(1, 20);
SQL
	push @sizes, [ split /\|/, query(<<'SQL') ];
SELECT pg_relation_size('idempotency.key_store'), pg_relation_size('idempotency.key_store_pkey'),
       pg_relation_size('idempotency.key_store_expiry')
SQL
	note "bytes of the table and its indexes: @{ $sizes[-1] }";
	$level = has_levelled_off();
}
ok($level, 'the rows, the table and each index level off');
wait_for($node, "SELECT autovacuum_count > 0 FROM pg_stat_all_tables WHERE relname = 'key_store'",
	'autovacuum has followed the purge');

done_testing();
