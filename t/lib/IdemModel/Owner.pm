# What the owner of a key can do: finish, checkpoint, release, spend, forget and extend it.
package IdemModel::Owner;

use strict;
use warnings;

use IdemModel::Rows qw(UNSPECIFIED expiry finished stored_result);
use List::Util qw(any max min);

sub is_uncommitted_elsewhere
{
	my ($self, $token) = @_;
	return any { $_ != $self->{tx} && $_->{tokens}{$token} } values %{ $self->{open} };
}

# The row, if the step may act on its lease.
sub own_lease
{
	my ($self, $step) = @_;
	my ($row, $token) = ($self->row, $step->{token});

	return if $self->claim;
	return $self->took_lease ? $row : () unless $token;

	my $matches = $row && ($row->{token} // '') eq $token;
	my $rival = $self->rival || $self->other_that('changed');

	die UNSPECIFIED . "\n" if !$matches && $self->is_uncommitted_elsewhere($token);
	$self->wait_for($rival) if $matches && $rival;
	return $matches ? $row : ();
}

sub do_finish
{
	my ($self, $step) = @_;
	my $terms = !$step->{token} && $self->claim || $self->own_lease($step) or die "ID003\n";
	my $row = $self->write_row(finished($terms, %{ $step->{response} }));

	delete $self->frame->{claims}{ $self->{key} };
	return stored_result('new', $row);
}

# The same, for a call that makes no sense on a claim.
sub needed_lease
{
	my ($self, $step) = @_;

	die "22023\n" if !$step->{token} && $self->claim;
	return $self->own_lease($step);
}

sub records_work { my ($row) = @_; return $row->{spent} || defined $row->{checkpoint}; }

sub do_checkpoint
{
	my ($self, $step) = @_;
	my %row = %{ $self->needed_lease($step) or die "ID003\n" };

	$row{checkpoint} = $step->{checkpoint} // $row{checkpoint};
	$row{lease_end} = $step->{lease} // $row{lease_end};
	return int $self->write_row(\%row)->{lease_end};
}

sub do_release
{
	my ($self, $step) = @_;

	return 't' if !$step->{token} && delete $self->frame->{claims}{ $self->{key} };
	my $row = $self->own_lease($step) or return 'f';

	$self->write_row(
		{
			%$row,
			token => undef,
			lease_end => min($row->{lease_end}, 0),
			expires => records_work($row) ? undef : expiry($row)
		});
	return 't';
}

# A transaction that has made no call has no id. Which of the calls give it one is left open.
sub do_spend
{
	my ($self, $step) = @_;

	if (!$step->{force} && !%{ $self->frame->{wrote} })
	{
		return 'f' unless $self->{tx}{has_called};
		die UNSPECIFIED . "\n";
	}
	my $row = $self->needed_lease($step) or die "ID003\n";

	if ($row->{spent}) { $self->pin_row; }
	else { $self->write_row({ %$row, spent => 1 }); }
	return 't';
}

sub do_forget
{
	my ($self, $step) = @_;
	my $row = $self->needed_lease($step) or return 'f';

	return $self->keep_lease if records_work($row);
	$self->write_row(undef);
	return 't';
}

sub keep_lease { return 'f'; }

sub do_extend
{
	my ($self, $step) = @_;
	my $row = $self->needed_lease($step) or die "ID003\n";

	return int $self->write_row({ %$row, extended => 1, ttl => max($row->{ttl}, $step->{ttl}) })->{ttl};
}

1;
