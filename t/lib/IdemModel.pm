# What docs/reference.md says each step must answer. It knows no SQL and no server.
# This file applies a step. Its parents have a method do_ACTION for each kind of step.
package IdemModel;

use strict;
use warnings;

use parent map { "IdemModel::$_" } qw(Transactions Keys Begin Owner Operators);

use IdemModel::Rows qw(WAITS UNSPECIFIED);

sub new
{
	my ($class) = @_;
	return bless { committed => {}, open => {}, counts => {} }, $class;
}

# Whether the step may end in a serialization failure, in place of its answer.
sub may_fail { return 0; }

# The answer to a step of a client, or its SQLSTATE. A step that waits is applied again later.
# Given an error, the step fails with that.
sub apply
{
	my ($self, $step, $error) = @_;
	my $client = $step->{client};
	my $action = "do_$step->{action}";

	return WAITS if $self->sleeps($step);
	return UNSPECIFIED if !$error && $self->is_reserved($step);
	delete $self->{waiter} if $self->{waiter} && $self->{waiter}{client} eq $client;

	local $self->{client} = $client;
	local $self->{key} = $step->{key};
	local $self->{tx} = $self->{open}{$client} //=
	  { id => $step->{number}, autocommit => 1, frames => [ $self->empty_frame ] };

	my $answer = eval {
		my $result = $error ? $self->fail($step, $error) : $self->$action($step);
		$self->do_commit if $self->{tx}{autocommit} && $self->{open}{$client};
		$result;
	};
	$self->{tx}{has_called} = 1 if $step->{action} !~ /^(?:start|savepoint)$/;
	return $answer // $self->stop($@ =~ s/\n\z//r);
}

# Ends the wait of the step.
sub cancel
{
	my ($self, $step) = @_;

	delete $self->{waiter};
	return $self->apply($step, '57014');
}

sub fail
{
	my ($self, $step, $error) = @_;

	$self->{tx}{autocommit} = 1 if $step->{action} =~ /^(?:commit|prepare)$/;
	die "$error\n";
}

sub stop
{
	my ($self, $reason) = @_;

	return $reason if $reason eq WAITS || $reason eq UNSPECIFIED;
	die "$reason\n" unless $reason =~ /^\w{5}$/;
	$self->do_rollback_to({ depth => $#{ $self->{tx}{frames} } });
	@{ $self->{tx} }{qw(failed in_call)} = (1, 0);
	$self->do_rollback if $self->{tx}{autocommit};
	return $reason;
}

# What the generator of steps may ask.

sub has_short_way { return 0; }
sub transaction_of { my ($self, $client) = @_; return $self->{open}{$client}; }
sub prepared { my ($self) = @_; return grep { /^prepared/ } sort keys %{ $self->{open} }; }
sub lease_on { my ($self, $key) = @_; return ($self->{committed}{$key} // {})->{token}; }

# The keys that open transactions have written.
sub written_keys
{
	my ($self) = @_;
	my @keys = sort map { keys %{ $_->{frames}[-1]{wrote} } } values %{ $self->{open} };

	return @keys;
}

1;
