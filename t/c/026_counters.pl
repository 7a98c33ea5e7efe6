# idem_stats() across connections, databases and restarts.
use strict;
use warnings;

use IdemTest qw(start_node run_clients);
use PurgeTest qw(add_database wait_for_rounds log_since);
use Test::More;

my $node = start_node('counters', conf => <<'CONF');
idempotency.purge_interval = 50ms
log_min_messages = debug1
max_connections = 40
CONF

sub counts
{
	return $node->safe_psql(shift, 'SELECT new, replayed, in_progress FROM idem_stats()');
}

my $holder = $node->background_psql('postgres');
$holder->query_safe("BEGIN; SELECT idem_begin('held')");
run_clients($node, 'more clients than stripes count at once', [ <<'SQL' ], '--client=20', '--transactions=100');
SELECT idem_once(key), idem_once(key), idem_once(key), idem_begin('held')
FROM CAST(gen_random_uuid() AS text) key;
SQL
$holder->quit;
is(counts('postgres'), '2001|4000|2000', 'no count is lost, and counts outlive their sessions');

add_database($node, 'shop');
$node->safe_psql('shop', "SELECT idem_once('k')");
is(counts('shop'), '1|0|0', 'each database counts for itself');

my $oid = $node->safe_psql('postgres', "SELECT oid FROM pg_database WHERE datname = 'shop'");
$node->safe_psql('postgres', 'DROP DATABASE shop');
wait_for_rounds($node);
is_deeply([ log_since($node, 0) =~ /freeing the idempotency counters of dropped database (\d+)/g ],
	[$oid], 'the counters of a dropped database are freed, and no others');

$node->safe_psql('postgres', "CREATE DATABASE successor OID $oid");
$node->safe_psql('successor', 'CREATE EXTENSION idempotency');
is(counts('successor'), '0|0|0', 'a database that gets its OID starts from nothing');
is(counts('postgres'), '2001|4000|2000', 'the others keep their counts');

$node->restart;
is(counts('postgres'), '0|0|0', 'until the server restarts');

done_testing();
