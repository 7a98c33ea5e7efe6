# The launcher lives as long as the server, so its rounds must not grow it.
use strict;
use warnings;

use IdemTest qw(start_node);
use List::Util qw(min);
use PurgeTest qw(add_database launcher_pid log_since);
use Test::More;

my $node = start_node('launcher', conf => "idempotency.purge_interval = 10ms\nlog_min_messages = debug1");
add_database($node, 'shop');
$node->safe_psql('postgres', 'SELECT idem_stats()');
my $launcher = launcher_pid($node);

sub wait_for_visits
{
	my ($count) = @_;

	$node->wait_for_log(qr/\A(?>.*?starting background worker process "idempotency purge worker"){$count}/s,
		-s $node->logfile);
	return;
}

sub used_bytes
{
	my $offset = -s $node->logfile;
	my $total = qr/Grand total: .* (\d+) used/;

	$node->safe_psql('postgres', "SELECT pg_log_backend_memory_contexts($launcher)");
	$node->wait_for_log($total, $offset);
	return (log_since($node, $offset) =~ $total)[0];
}

# The least of several, since one may fall within a transaction.
sub bytes_between_rounds
{
	return min map { used_bytes() } 1 .. 10;
}

my $visits = 300;
wait_for_visits(20);
my $before = bytes_between_rounds();
wait_for_visits($visits);
cmp_ok(bytes_between_rounds() - $before, '<', 8 * $visits, 'a visit leaves less than the smallest allocation behind');

done_testing();
