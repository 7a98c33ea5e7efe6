# The ways in which a client tries to pay once for a key, on the objects of create_payments.
#
# Each takes a function that runs SQL, and the key. It returns the outcome and the response that
# the client received, and only once their transaction has committed.
package IdemAttempts;

use strict;
use warnings;

use Exporter 'import';

our @EXPORT_OK = qw(any_attempt one_of);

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
	my $call = one_of("pay('$key', $request, $wait)", "idem_call('$key', 'charge', $request, $wait)");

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

1;
