# Statements are cancelled and time out, backends are terminated and clients die, at random points.
use strict;
use warnings;

use IdemAttempts qw(one_of);
use IdemClients;
use IdemConnection;
use IdemTest qw(start_node create_payments wait_for);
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

# A backend that is held up meets both timeouts at once, and the server reports only the earlier.
my $waiter = IdemConnection->new($connstr);
my $pid = $waiter->query("SET statement_timeout = '1100ms'; SELECT pg_backend_pid()");
$operator->query("BEGIN; SELECT idem_begin('held')");
$waiter->ask("SELECT pg_sleep(2) FROM idem_begin('held', wait => '1s')");
$node->poll_query_until('postgres', "SELECT wait_event IN ('advisory', 'PgSleep', 'ClientRead') AND query ~ 'held' FROM pg_stat_get_activity($pid)");
kill STOP => $pid;
$node->poll_query_until('postgres', "SELECT now() > query_start + '1200ms' FROM pg_stat_get_activity($pid)");
kill CONT => $pid;
is(eval { $waiter->answer } // $@, "57014\n", 'the end of a wait does not hide statement_timeout');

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
my %timeouts;
$timeouts{ $waiter->rows_or_error("SELECT count_timeouts('${_}us')") }++ for 1200 .. 2199;

# On a busy machine the timeout may strike outside the function.
delete $timeouts{57014};
is(join(' ', sort keys %timeouts), '1', 'statement_timeout strikes once beside the end of a wait');
$operator->query('ROLLBACK');
$waiter->hang_up;

wait_for($node, "SELECT count(*) = 0 FROM pg_locks WHERE locktype = 'advisory'", 'no key is left locked');

# The clients cause the one warning, by a ROLLBACK after every error, and the signals the other.
my @warnings = grep { !/no transaction in progress|is not a PostgreSQL backend process/ }
  slurp_file($node->logfile) =~ /WARNING: .*/g;
is(join("\n", @warnings), '', 'the server warned of no leak and no lock');

$operator->hang_up;
done_testing();
