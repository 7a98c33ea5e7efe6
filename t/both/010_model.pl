# Seeded random steps of several clients, each compared with the model's answer.
# At most one client waits at a time, so a seed always gives the same steps and answers.
use strict;
use warnings;

use IdemConnection;
use IdemModel;
use IdemModel::Rows qw(WAITS UNSPECIFIED ANY);
use IdemModel::Steps qw(random_step step_sql $SETUP_SQL);
use IdemTest qw(start_node differs);
use List::Util qw(any first);
use PortableModel;
use Storable 'dclone';
use Test::More;
use Time::HiRes 'usleep';

my @CLIENTS = qw(A B C);
my $STEPS = 300;
my $MODEL = (grep { differs($_) } @PortableModel::POINTS) ? 'PortableModel' : 'IdemModel';
my $first_seed = $ENV{IDEM_TEST_SEED} // ($ENV{IDEM_TEST_LONG} ? 1 + int rand 9e8 : 1);
my $seeds = $ENV{IDEM_TEST_LONG} ? 1000 : $ENV{IDEM_TEST_SEED} ? 1 : 40;

# The timeout ends a call that waits where the model says that it does not.
my $node = start_node('model', conf => <<'CONF');
max_prepared_transactions = 50
idempotency.purge = off
statement_timeout = 60s
timezone = UTC
log_min_error_statement = panic
CONF
$node->safe_psql('postgres', $SETUP_SQL);

my $observer = IdemConnection->new($node->connstr('postgres'));
my (%connections, %pids, %seen);
my ($model, $waiting, %uuids, %tokens, @transcript);

sub connect_client
{
	my ($client) = @_;

	$connections{$client} = IdemConnection->new($node->connstr('postgres'));
	$pids{$client} = $connections{$client}->query('SELECT pg_backend_pid()');
	return;
}

# The first answer of the query that is not empty.
sub poll
{
	my ($sql) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	while (time < $deadline)
	{
		my $answer = $observer->query($sql);

		return $answer if $answer ne '';
		usleep(200);
	}
	die "gave up waiting for: $sql\n";
}

sub reconnect
{
	my ($client) = @_;

	$connections{$client}->hang_up;
	poll("SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_stat_get_activity($pids{$client}))");
	connect_client($client);
	return;
}

sub read_answer
{
	my ($step) = @_;
	my $answer = eval { $connections{ $step->{client} }->answer } // $@ =~ s/\n\z//r;
	my $name = "token$step->{number}";

	if ($answer =~ s/([0-9a-f-]{36})/$name/)
	{
		$uuids{$name} = $1;
		push @{ $tokens{ $step->{key} } }, $name;
	}
	return { reverse %pids }->{$answer} // $answer if $step->{action} eq 'holder';
	return $answer;
}

sub is_waiting
{
	my ($step) = @_;

	return poll(<<"SQL") eq 't';
SELECT state = 'active' FROM pg_stat_get_activity($pids{ $step->{client} })
WHERE query LIKE '/* $step->{number} */%'
  AND (state <> 'active' OR wait_event IN ('Extension', 'PgSleep') OR pg_blocking_pids(pid) <> '{}')
SQL
}

# How the step may end in that model: [answer, the model after it] for each way, the usual one first.
sub outcomes
{
	my ($before, $step) = @_;

	return map {
		my $after = dclone($before);
		[ $after->apply($step, $_), $after ];
	} undef, $before->may_fail($step) ? '40001' : ();
}

sub matches
{
	my ($actual, $expected) = @_;
	my $any = quotemeta ANY;
	my $pattern = quotemeta($expected) =~ s/\Q$any\E/[^|]*/gr;

	return $actual =~ /\A$pattern\z/;
}

# Reads the step's answer, and moves the model on to the outcome that has it.
sub compare
{
	my ($step, @outcomes) = @_;
	my $actual = $outcomes[0][0] eq WAITS && is_waiting($step) ? WAITS : read_answer($step);
	my $outcome = first { matches($actual, $_->[0]) } @outcomes;
	my $resumed = $waiting && $waiting == $step;

	$model = $outcome->[1] if $outcome;
	return if $resumed && $actual eq WAITS;
	push @transcript, "$step->{client}: => $actual" if $actual ne '';
	die "step $step->{number} answered: $actual\nthe model answers: " . join(' or ', map { $_->[0] } @outcomes) . "\n"
	  unless $outcome;

	$seen{ "$step->{action} " . ($actual =~ s/\|.*//sr) }++;
	$seen{ 'short ' . ($actual =~ s/\|.*//sr) }++ if $step->{short};
	$waiting = $actual eq WAITS ? $step : $resumed ? undef : $waiting;
	return;
}

# Does nothing, and returns false, if an answer is left open or the step would be a second waiter.
sub try_step
{
	my ($step) = @_;
	my $waiter = $waiting;
	my @outcomes = outcomes($model, $step);

	return 0 if any { $_->[0] eq UNSPECIFIED || $waiter && $_->[0] eq WAITS } @outcomes;
	return 0 if $waiter && any { $_->[0] eq UNSPECIFIED } map { outcomes($_->[1], $waiter) } @outcomes;

	my $sql = "/* $step->{number} */ " . step_sql($step, \%uuids);
	push @transcript, "$step->{client}: $sql";
	if ($step->{action} eq 'disconnect')
	{
		reconnect($step->{client});
		$model = $outcomes[0][1];
	}
	else
	{
		$connections{ $step->{client} }->ask($sql);
		compare($step, @outcomes);
	}
	compare($waiter, outcomes($model, $waiter)) if $waiter;
	return 1;
}

sub cancel_waiter
{
	push @transcript, "$waiting->{client}: -- the statement is cancelled";
	$observer->query("SELECT pg_cancel_backend($pids{ $waiting->{client} })");
	return compare($waiting, [ $model->cancel($waiting), $model ]);
}

sub is_settled
{
	return !$model->prepared && !grep { $model->transaction_of($_) } @CLIENTS;
}

sub run_seed
{
	my ($seed) = @_;
	my $number = 1;

	($model, $waiting, @transcript) = ($MODEL->new);
	%tokens = ();
	%uuids = (unknown => '00000000-0000-4000-8000-000000000000');
	$observer->query('DELETE FROM idempotency.key_store');
	$observer->query('WITH old AS (DELETE FROM stats_at_start) '
		  . 'INSERT INTO stats_at_start SELECT * FROM idem_stats()');

	srand $seed;
	while ($number <= $STEPS || !is_settled())
	{
		cancel_waiter() if $waiting && rand() < 0.01;

		my @free = grep { !$waiting || $_ ne $waiting->{client} } @CLIENTS;
		my $step = random_step($model, $free[ rand @free ], $number, \%tokens);

		next if $number > $STEPS && $step->{action} eq 'start';
		$number++ if try_step($step);
	}
	try_step({ client => 'A', number => $number++, action => $_ }) for qw(list stats);
	die "a key is still locked\n"
	  if $observer->query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'");
	return 1;
}

connect_client($_) for @CLIENTS;
for my $seed ($first_seed .. $first_seed + $seeds - 1)
{
	next if ok(eval { run_seed($seed) }, "seed $seed agrees with the model");
	diag join "\n", @transcript, '', $@ . "To run these steps again: ./run test --seed $seed $0";
	last;
}
$_->hang_up for $observer, values %connections;

# A generator that no longer gets anywhere would agree with anything.
if ($seeds > 1 && Test::More->builder->is_passing)
{
	my %expected = (
		begin => 'new replay in_progress interrupted waits ID001 ID004 ID005 ID006 57014',
		finish => 'new waits ID003',
		checkpoint => '0 4 waits ID003 22023',
		release => 't f waits',
		spend => 't f waits ID003 22023',
		forget => 't f waits 22023',
		extend => '5 10 25 waits ID003 22023',
		once => 't f waits ID001 ID002 ID005 ID006',
		call => 'new replay in_progress waits ID001 P0001',
		lookup => 'absent in_progress abandoned interrupted completed',
		purge => '0 1 2',
		recover => 'new absent in_progress completed',
		redact => '0 1 2 waits',
		holder => 'A B C 0',
		health => '0 1 2',
		commit => 'ID004',
		prepare => 'ID004');

	$expected{short} = 'new replay in_progress interrupted waits ID001 ID004 ID005' if $MODEL->has_short_way;

	for my $action (sort keys %expected)
	{
		is(join(' ', grep { $seen{"$action $_"} } split / /, $expected{$action}),
			$expected{$action}, "$action met each of its answers");
	}
	note "$_: $seen{$_}" for grep { !/^(?:list|stats) / } sort keys %seen;
}

done_testing();
