# A lock table that is full for a moment refuses calls, and the purge goes on afterwards.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node);
use PurgeTest qw(launcher_pid wait_until_purged log_since);
use Test::More;

my $node = start_node('full', conf => "idempotency.purge_interval = 20ms\nautovacuum = off");
my ($hog, $caller) = map { IdemConnection->new($node->connstr('postgres')) } 1 .. 2;

$caller->query("SELECT idem_once('first')");
my $launcher = launcher_pid($node);

# Locks of the session outlast the error.
my $next = 0;

sub take_free_locks
{
	die 'the lock table never stayed full' if $next > 2_000_000_000;
	$hog->rows_or_error("SELECT count(pg_advisory_lock(n)) FROM generate_series($next, $next + 999999) n");
	$next += 1_000_000;
	return;
}

take_free_locks() until log_since($node, 0) =~ /\[$launcher\] .*out of shared memory/;

# A purge that fails gives its locks back, and a call that gets one of those succeeds.
my ($key, $answer) = (undef, 't');
while ($answer eq 't')
{
	take_free_locks();
	$key = "key $next";
	$answer = $caller->rows_or_error("SELECT idem_once('$key')");
}
is($answer, '53200', 'a call is refused');

$hog->hang_up;
$node->poll_query_until('postgres', "SELECT count(*) = 0 FROM pg_locks WHERE locktype = 'advisory'");

# No call may start another launcher, so the expired key is loaded.
$node->safe_psql('postgres', "INSERT INTO idempotency.key_store VALUES (now(), now(), NULL, 'old', '', sha256(''))");
wait_until_purged($node, 'postgres', 'the purge goes on');
is(launcher_pid($node), $launcher, 'under the same launcher');
is($caller->query("SELECT idem_once('$key')"), 't', 'and the refused key is free');

$caller->hang_up;
done_testing();
