# The ways in which a client tries to pay once for a key, on the objects of create_payments.
#
# Each takes a function that runs SQL, and the key. It returns the outcome and the response that
# the client received, and only once their transaction has committed.
package IdemAttempts;

use strict;
use warnings;

use Exporter 'import';

our @EXPORT_OK = qw(any_attempt any_attempt_or_spend one_of);

our $USES_IDEM_CALL = 1;

sub one_of
{
	my @choices = @_;
	return $choices[ rand @choices ];
}

sub request { my ($key) = @_; return qq('{"key": "$key", "amount": 100}'); }
sub any_wait { return 'wait => ' . one_of('NULL', "'2ms'", "'1s'"); }

sub any_begin
{
	return 'BEGIN ISOLATION LEVEL ' . one_of('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE');
}

sub in_one_statement
{
	my ($run, $key) = @_;
	my ($request, $wait) = (request($key), any_wait());
	my $call = one_of("pay('$key', $request, $wait)", $USES_IDEM_CALL ? "idem_call('$key', 'charge', $request, $wait)" : ());

	return split /\|/, $run->("SELECT outcome, response FROM $call");
}

sub in_a_transaction
{
	my ($run, $key) = @_;
	my ($request, $wait) = (request($key), any_wait());
	my $finish = "SELECT outcome, response FROM idem_finish('$key', charge($request))";

	$run->(any_begin());
	my $answer = $run->("SELECT outcome, response FROM idem_begin('$key', $request, $wait)");
	if ($answer eq 'new|')
	{
		if (one_of(0, 1))
		{
			$run->($_) for 'SAVEPOINT undone', $finish, 'ROLLBACK TO undone';
		}
		$answer = $run->($finish);
	}
	$run->('COMMIT');
	return split /\|/, $answer;
}

# The shorter lease runs out under its owner, so that owners race with their successors.
sub under_a_lease
{
	my ($run, $key) = @_;
	my ($request, $wait, $lease) = (request($key), any_wait(), one_of('1ms', '100ms'));
	my ($outcome, $response, $token) = split /\|/,
	  $run->("SELECT outcome, response, token FROM idem_begin('$key', $request, $wait, lease => '$lease')");

	return ($outcome, $response) if $outcome ne 'new';

	my $answer = eval {
		$run->("SELECT idem_checkpoint('$key', '\"authorized\"', token => '$token')");
		$run->("SELECT outcome, response FROM idem_finish('$key', charge($request), token => '$token')");
	};
	return split /\|/, $answer if defined $answer;
	return 'fenced' if $@ eq "ID003\n";
	die $@;
}

# An operator gives an interrupted key its real answer, which is NULL if it was spent with no payment.
sub as_an_operator
{
	my ($run, $key) = @_;
	my $token = $run->("SELECT token FROM idem_recover('$key', lease => '100ms')") or return 'interrupted';

	return split /\|/, $run->(<<"SQL"), -1;
SELECT outcome, response FROM idem_finish(
    '$key', (SELECT jsonb_build_object('payment_id', min(id)) FROM payments WHERE key = '$key'), token => '$token')
SQL
}

# As a middleware does: the work has transactions of its own, and each ends with a spend.
sub spend_and_finish
{
	my ($run, $key, $token) = @_;
	my $own = "'$key', token => '$token'";
	my $transaction = sub {
		my ($sql, $is_write) = @_;

		$run->(any_begin());
		my $answer = $run->($sql);
		die "wrong spend\n" if $run->("SELECT idem_spend($own)") ne ($is_write ? 't' : 'f');
		$run->('COMMIT');
		return $answer;
	};

	$transaction->('SELECT 1');
	return 'in_progress' if rand() < 0.1 && $run->("SELECT idem_forget($own)") eq 't';
	my $response = $transaction->('SELECT charge(' . request($key) . ')', 1);
	$transaction->('SELECT pg_current_xact_id()', 1);
	die "forgot a payment\n" if $run->("SELECT idem_forget($own)") eq 't';
	return 'in_progress' if rand() < 0.3;    # the client dies
	return split /\|/, $run->("SELECT outcome, response FROM idem_finish($own, response => '$response')");
}

sub in_several_transactions
{
	my ($run, $key) = @_;
	my ($request, $wait, $lease) = (request($key), any_wait(), one_of('5ms', '100ms'));
	my ($outcome, $response, $token) = split /\|/,
	  $run->("SELECT outcome, response, token FROM idem_begin('$key', $request, $wait, lease => '$lease')");

	return as_an_operator($run, $key) if $outcome eq 'interrupted';
	return $outcome eq 'new' ? spend_and_finish($run, $key, $token) : ($outcome, $response);
}

# idem_once stores no response. Its "false" claims that the payment is there, so read that.
sub with_once
{
	my ($run, $key) = @_;
	my $request = request($key);

	$run->(any_begin());
	my $response = $run->("SELECT idem_once('$key', $request)") eq 't' && $run->("SELECT charge($request)");
	$run->('COMMIT');
	return ('new', $response) if $response;
	return ('replay',
		$run->("SELECT jsonb_build_object('payment_id', min(id)) FROM payments WHERE key = '$key'"));
}

# All ways meet on the same keys, but for idem_once, which can't take over a lease.
sub any_attempt
{
	my ($run, $key) = @_;

	return with_once($run, $key) if $key =~ /[05]$/;
	return one_of(\&in_one_statement, \&in_a_transaction, \&under_a_lease)->($run, $key);
}

# The same, and also with idem_spend. The clients then meet "interrupted", and a former owner ID003.
sub any_attempt_or_spend
{
	my ($run, $key) = @_;
	return $key !~ /[05]$/ && one_of(0, 1) ? in_several_transactions($run, $key) : any_attempt($run, $key);
}

1;
