# The step's key as this transaction and the others have it, and the waits between them.
package IdemModel::Keys;

use strict;
use warnings;

use IdemModel::Rows qw(WAITS is_expired);
use List::Util qw(any first);

sub committed { my ($self) = @_; return $self->{committed}; }

sub row
{
	my ($self) = @_;
	my ($rows, $key) = ($self->frame->{rows}, $self->{key});

	return exists $rows->{$key} ? $rows->{$key} : $self->committed->{$key};
}

sub stored { my ($self) = @_; return is_expired($self->row) ? undef : $self->row; }
sub claim { my ($self) = @_; return $self->frame->{claims}{ $self->{key} }; }

sub took_lease
{
	my ($self) = @_;
	my $row = $self->row;

	return $row && $row->{token} && $row->{taken_by} == $self->{tx}{id};
}

# A claim that a rollback to a savepoint would reopen still keeps others out.
my %HOLDS = (
	claims => sub { my ($tx, $key) = @_; any { $_->{claims}{$key} } @{ $tx->{frames} } },
	wrote => sub { my ($tx, $key) = @_; $tx->{frames}[-1]{wrote}{$key} },
	took => sub { my ($tx, $key) = @_; $tx->{took}{$key} },
	changed => sub { my ($tx, $key) = @_; exists $tx->{frames}[-1]{rows}{$key} });

sub holds { my ($self, $how, $tx, $key) = @_; return $HOLDS{$how}->($tx, $key); }

# Another open transaction that holds the key in that way.
sub other_that
{
	my ($self, $how) = @_;
	my $tx =
	  first { $_ != $self->{tx} && $self->holds($how, $_, $self->{key}) } values %{ $self->{open} };

	return $tx && { id => $tx->{id}, how => $how };
}

# An expired row that another is only deleting is absent either way.
sub rival
{
	my ($self) = @_;
	return $self->other_that($self->stored ? 'changed' : 'wrote') || $self->other_that('claims');
}

sub wait_for
{
	my ($self, $rival, %more) = @_;

	$self->{waiter} = { client => $self->{client}, key => $self->{key}, rival => $rival, %more };
	die WAITS . "\n";
}

# A waiter looks again only when the transaction that it waits for lets go.
sub sleeps
{
	my ($self, $step) = @_;
	my $waiter = $self->{waiter};
	my $rival = $waiter && $waiter->{client} eq $step->{client} && $waiter->{rival} or return 0;

	return
	  any { $_->{id} == $rival->{id} && $self->holds($rival->{how}, $_, $waiter->{key}) }
	  values %{ $self->{open} };
}

# Locks the row without writing it. specs/spend_races.spec tells what others then meet.
sub pin_row
{
	my ($self) = @_;

	$self->frame->{pinned}{ $self->{key} } = 1;
	return;
}

# Whether a writer that waits for a purge has the key meanwhile is left open.
sub is_reserved
{
	my ($self, $step) = @_;
	my ($waiter, $open) = @$self{qw(waiter open)};

	return 1 if $step->{key} && any { $open->{$_}{frames}[-1]{pinned}{ $step->{key} } } keys %$open;
	return $waiter && $waiter->{writing} && $waiter->{client} ne $step->{client}
	  && $waiter->{key} eq ($step->{key} // '');
}

sub write_row
{
	my ($self, $row) = @_;
	my $deleter = $self->other_that('changed');

	$self->wait_for($deleter, writing => 1) if $deleter;
	$self->frame->{rows}{ $self->{key} } = $row;
	$self->frame->{wrote}{ $self->{key} } = 1;
	return $row;
}

# The keys for which the test is true, in order.
sub keys_where
{
	my ($self, $test) = @_;
	my %known = (%{ $self->committed }, %{ $self->frame->{rows} });

	return grep { local $self->{key} = $_; $test->() } sort keys %known;
}

1;
