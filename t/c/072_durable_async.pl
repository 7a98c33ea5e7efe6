# A replay of an asynchronous commit flushes the log first, so that a crash cannot take it back.
use strict;
use warnings;

use IdemTest qw(start_node create_payments);
use Test::More;

my $node = start_node('async', conf => <<'CONF');
autovacuum = off
restart_after_crash = on
bgwriter_lru_maxpages = 0
idempotency.purge = off
CONF
create_payments($node);

sub query { return $node->safe_psql('postgres', shift); }

# Runs the statements after an asynchronous payment, crashes, and tells whether it is still there.
sub survives_crash
{
	my ($key, $statements) = @_;

	# With the log's writer stopped, nothing flushes unasked.
	my $writer = "pg_stat_activity WHERE backend_type = 'walwriter'";
	$node->poll_query_until('postgres', "SELECT EXISTS (SELECT FROM $writer AND wait_event = 'WalWriterMain')");
	my $pid = query("CHECKPOINT; SELECT pid FROM $writer");
	kill STOP => $pid;

	query("SET synchronous_commit = off; SELECT pay('$key')");
	query($statements);

	# The writer dies before it can do anything else, and takes the server with it.
	kill QUIT => $pid;
	kill CONT => $pid;
	$node->poll_query_until('postgres', "SELECT pid <> $pid FROM $writer") or die 'no restart';
	return query("SELECT count(*) FROM payments WHERE key = '$key'");
}

is(survives_crash('a', "SET synchronous_commit = off; SELECT pay('a')"),
	0, 'a caller that commits asynchronously may replay what a crash loses');
is(survives_crash('b', "SELECT pay('b')"), 1, 'no other caller does');
is(survives_crash('c', "SELECT idem_once('c', '{\"amount\": 100}')"), 1, 'nor does idem_once');
is(survives_crash('d', "BEGIN READ ONLY; SELECT idem_lookup('d')"), 1, 'nor does idem_lookup');

done_testing();
