# Statements are cancelled and time out, backends are terminated and clients die, at random points.
use strict;
use warnings;

use IdemAttempts qw(one_of);
use IdemClients;
use IdemConnection;
use IdemTest qw(start_node differs create_payments);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('interrupts');
my $connstr = $node->connstr('postgres');
my $operator = IdemConnection->new($connstr);
create_payments($node);

# Work and commits that take a moment, so that faults land in them too.
$node->safe_psql('postgres', <<'SQL');
CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(0.002) WHERE random() < 0.5;
    RETURN NULL;
END $$;
CREATE TRIGGER in_work AFTER INSERT ON payments FOR EACH ROW EXECUTE FUNCTION dawdle();
CREATE CONSTRAINT TRIGGER in_commit AFTER INSERT ON payments INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION dawdle();
SQL

sub signal_a_client
{
	my ($function) = @_;

	# A backend may be gone by the time of the signal, which is a warning.
	return $operator->query(<<"SQL");
SET client_min_messages = error;
SELECT $function(pid)
FROM (SELECT pid FROM pg_stat_activity WHERE application_name = 'client' AND xact_start IS NOT NULL AND query <> ''
      ORDER BY random() LIMIT 1) victim
SQL
}

sub random_timeout
{
	my ($setting) = @_;
	return sub { return "SET $setting = " . one_of(0, 1, 1, 2, 4); };
}

# Runs clients until the error has struck them often, and they have paid a number of keys meanwhile.
sub suffer
{
	my ($name, $errors, $fault, %options) = @_;
	my $clients = IdemClients->start($name, $connstr, %options);

	$clients->await($errors->[0] => 30, $fault);
	$clients->await(new => 30, $fault);
	$clients->stop_and_check($node, @$errors);
	return;
}

suffer('cancel', ['57014'], sub { signal_a_client('pg_cancel_backend') });
suffer('terminate', [qw(57P01 lost)], sub { signal_a_client('pg_terminate_backend') });
suffer('client_death', ['hung_up'], undef, hang_ups => 0.1);
suffer('statement_timeout', ['57014'], undef, prepare => random_timeout('statement_timeout'));

# PostgreSQL reports a lock timeout that fires just as its wait ends as a cancel.
suffer('lock_timeout', [qw(55P03 57014)], undef, prepare => random_timeout('lock_timeout'));
suffer('idle_timeout', [qw(25P03 lost)], undef, prepare => random_timeout('idle_in_transaction_session_timeout'));

my $waiter = IdemConnection->new($connstr);
my $pid = $waiter->query('SELECT pg_backend_pid()');
$operator->query("BEGIN; SELECT idem_begin('held')");

# Stops the waiter's backend during its wait, until the wait and then statement_timeout have run
# out. Returns its answer, or nothing if the machine was too slow to stop it in time.
sub answer_after_both_timeouts
{
	my ($wait) = @_;
	my $timeout = 2 * $wait;
	my $activity = "FROM pg_stat_get_activity($pid) WHERE query ~ '${wait}ms'";
	my $is_waiting = "wait_event_type IN ('Lock', 'Timeout')";

	$waiter->query("SET statement_timeout = $timeout");
	$waiter->ask("SELECT outcome FROM idem_begin('held', wait => '${wait}ms')");
	$node->poll_query_until('postgres', "SELECT $is_waiting OR state = 'idle' $activity") or die 'no wait';

	kill STOP => $pid;
	my ($in_time, $stopped_at) = split /\|/, $node->safe_psql('postgres',
		"SELECT $is_waiting AND clock_timestamp() < query_start + '${wait}ms', clock_timestamp() $activity");
	$node->poll_query_until('postgres', "SELECT now() > timestamptz '$stopped_at' + '${timeout}ms'");
	kill CONT => $pid;

	my $answer = eval { $waiter->answer } // $@ =~ s/\n\z//r;
	return $in_time eq 't' ? $answer : undef;
}

# A backend that is held up meets both timeouts at once, and the server reports only the earlier.
my $answer;
$answer //= answer_after_both_timeouts(500 * 2**$_) for 0 .. 6;
is($answer, '57014', 'the end of a wait does not hide statement_timeout');

# The two timers fire within microseconds of each other, in either order.
$waiter->query(<<'SQL');
CREATE FUNCTION count_timeouts(delay interval) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    started boolean := false;
BEGIN
    BEGIN
        started := true;
        WHILE clock_timestamp() < statement_timestamp() + delay LOOP END LOOP;
        PERFORM idem_begin('held', wait => '2ms');
        PERFORM pg_sleep(1);
        RETURN 0;
    EXCEPTION WHEN query_canceled THEN
    END;
    PERFORM pg_sleep(0.0001);
    RETURN 1;
EXCEPTION WHEN query_canceled OR lock_not_available THEN
    RETURN 1 + started::integer;
END $$;
SET statement_timeout = '4ms'
SQL
SKIP:
{
	skip 'only C can take back a lock timeout that has just fired', 1 if differs('locks');

	my %timeouts;
	$timeouts{ $waiter->rows_or_error("SELECT count_timeouts('${_}us')") }++ for 1200 .. 2199;

	# On a busy machine the timeout may strike outside the function.
	delete $timeouts{57014};
	is(join(' ', sort keys %timeouts), '1', 'statement_timeout strikes once beside the end of a wait');
}
$operator->query('ROLLBACK');
is($node->safe_psql('postgres', "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"),
	0, 'those waits have left no lock with the waiter, which is still connected');
$waiter->hang_up;

# The clients cause the one warning, by a ROLLBACK after every error, and the signals the other.
my @warnings = grep { !/no transaction in progress|is not a PostgreSQL backend process/ }
  slurp_file($node->logfile) =~ /WARNING: .*/g;
is(join("\n", @warnings), '', 'the server warned of no leak and no lock');

$operator->hang_up;
done_testing();
