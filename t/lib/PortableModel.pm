# The model of the portable edition: that of the C edition, but for the points that it names.
package PortableModel;

use strict;
use warnings;

use parent 'IdemModel';

use IdemModel::Rows qw(UNSPECIFIED is_expired);
use List::Util qw(any);

our @POINTS = qw(snapshots locks claims counters);

# Snapshots. Above READ COMMITTED a call reads a key as the snapshot has it. If the key has changed
# since, the call may fail, and it must fail rather than write.

sub has_snapshot { my ($tx) = @_; return $tx && ($tx->{isolation} // 'READ COMMITTED') ne 'READ COMMITTED'; }
sub is_serializable { my ($tx) = @_; return ($tx->{isolation} // '') eq 'SERIALIZABLE'; }
sub is_query { my ($step) = @_; return $step->{action} !~ /savepoint|^rollback|^(?:commit|prepare|disconnect)$/; }
sub committed { my ($self) = @_; return $self->{tx}{snapshot} // $self->{committed}; }

sub is_stale
{
	my ($self, $tx, $key) = @_;
	my ($then, $now) = map { $_->{$key} ? $_->{$key}{version} : 0 } $tx->{snapshot} // $self->{committed}, $self->{committed};

	return $then != $now && !exists $tx->{frames}[-1]{rows}{$key};
}

sub fail_if_stale
{
	my ($self) = @_;

	die "40001\n" if $self->is_stale(@$self{qw(tx key)});
	return;
}

# A key that is deleted since may be answered from the snapshot, or be new.
sub is_stale_by_deletion
{
	my ($self) = @_;
	return $self->is_stale(@$self{qw(tx key)}) && (!$self->{committed}{ $self->{key} } || $self->other_that('changed'));
}

sub apply
{
	my ($self, $step, @more) = @_;
	my $tx = $self->transaction_of($step->{client});

	return UNSPECIFIED if misuses_short_claim($tx, $step) || $self->may_oversleep($step);
	$tx->{snapshot} //= { %{ $self->{committed} } } if has_snapshot($tx) && is_query($step);
	return $self->SUPER::apply($step, @more);
}

sub do_start
{
	my ($self, $step) = @_;
	my $answer = $self->SUPER::do_start($step);
	my @serializable = grep { is_serializable($_) } values %{ $self->{open} };

	$_->{overlaps} = 1 for @serializable > 1 ? @serializable : ();
	return $answer;
}

sub do_commit
{
	my ($self, $step) = @_;
	my $tx = $step->{prepared} ? $self->{open}{ $step->{prepared} } : $self->{tx};

	$_ &&= { %$_, version => ++$self->{versions} } for values %{ $tx->{frames}[-1]{rows} };
	return $self->SUPER::do_commit($step);
}

# Predicate locks cover whole pages, so SERIALIZABLE transactions that overlap can fail anywhere.
sub may_fail
{
	my ($self, $step) = @_;
	my $tx = $self->transaction_of($step->{client}) or return 0;

	return 1 if $tx->{overlaps} && (is_query($step) || $step->{action} =~ /^(?:commit|prepare)$/);
	return $step->{key} && $step->{action} !~ /^(?:lookup|holder)$/ && $self->is_stale($tx, $step->{key});
}

sub wait_for
{
	my ($self, $rival, @more) = @_;

	if (!$rival || $rival->{how} eq 'changed')
	{
		# A waiter that polls a lease could fail at any moment.
		die UNSPECIFIED . "\n" if !$rival && is_serializable($self->{tx});
		$self->fail_if_stale;
		$self->{tx}{waited}{ $self->{key} } = 1 if $rival;
	}
	return $self->SUPER::wait_for($rival, @more);
}

sub do_purge
{
	my ($self, $step) = @_;

	die(($step->{max_keys} ? UNSPECIFIED : '40001') . "\n")
	  if $self->keys_where(sub { is_expired($self->row) && $self->is_stale(@$self{qw(tx key)}) });
	return $self->SUPER::do_purge($step);
}

sub redact_key
{
	my ($self, $replacement) = @_;

	$self->fail_if_stale;
	return $self->SUPER::redact_key($replacement);
}

# Locks. A key's lock lasts until the transaction ends, and is all that others see of it.

sub lock_key
{
	my ($self) = @_;

	die UNSPECIFIED . "\n" if ++$self->{tx}{locks} > 16;    # it may be going on without them
	$self->frame->{locked}{ $self->{key} } = 1;
	return;
}

sub holds
{
	my ($self, $how, $tx, $key) = @_;
	return $how eq 'claims' ? $tx->{frames}[-1]{locked}{$key} : $self->SUPER::holds($how, $tx, $key);
}

# A transaction that ends lets go of its rows just before its key locks. So a writer that has waited
# for a row may or may not have got the key's lock.
sub is_reserved
{
	my ($self, $step) = @_;
	my $waiter = $self->{waiter} ? $self->{waiter}{client} : '';

	return 1 if $step->{key} && any { $_ ne $waiter && $self->{open}{$_}{waited}{ $step->{key} } } keys %{ $self->{open} };
	return $self->SUPER::is_reserved($step);
}

# Once a savepoint is released, the server's wait for its rows lasts until the whole transaction ends.
sub do_release_savepoint
{
	my ($self, $step) = @_;

	$self->{tx}{has_released} = 1;
	return $self->SUPER::do_release_savepoint($step);
}

sub may_oversleep
{
	my ($self, $step) = @_;
	my $waiter = $self->{waiter};
	my $rival = $waiter && $waiter->{client} eq $step->{client} && $waiter->{rival} or return 0;

	return $rival->{how} eq 'changed' && !$self->sleeps($step)
	  && any { $_->{id} == $rival->{id} && $_->{has_released} } values %{ $self->{open} };
}

sub rival { my ($self) = @_; return $self->other_that('claims'); }

# A deletion takes no key lock.
sub do_holder
{
	my ($self) = @_;

	die UNSPECIFIED . "\n" if $self->other_that('changed') && !$self->rival;
	return $self->SUPER::do_holder;
}

sub write_row
{
	my ($self, $row) = @_;

	$self->fail_if_stale;
	$self->SUPER::write_row($row);
	$self->lock_key;
	return $row;
}

sub pin_row
{
	my ($self) = @_;

	$self->fail_if_stale;
	return $self->SUPER::pin_row;
}

sub keep_lease
{
	my ($self) = @_;

	$self->pin_row;
	return $self->SUPER::keep_lease;
}

# Claims. A claim is a row, which takes the place of the old one at the begin.

sub open_claim
{
	my ($self, $terms) = @_;

	$self->lock_key;
	$self->frame->{rows}{ $self->{key} } = $self->stored;
	return $self->SUPER::open_claim($terms);
}

sub is_in_view { my ($self) = @_; return $self->stored && !$self->claim; }

sub do_recover
{
	my ($self, $step) = @_;
	my $deleter = $self->other_that('changed');

	if ($self->do_lookup =~ /^(?:abandoned|interrupted)/)
	{
		$self->fail_if_stale;
		$self->wait_for($deleter, writing => 1) if $deleter;
	}
	return $self->SUPER::do_recover($step);
}

sub decide
{
	my ($self, $step) = @_;

	die UNSPECIFIED . "\n" if $self->is_stale_by_deletion;
	my $outcome = $self->SUPER::decide($step);

	return $outcome if $outcome ne 'new' || $step->{action} eq 'once' && $self->stored;
	$self->fail_if_stale;

	my $deleter = $self->other_that('changed') or return 'new';
	return defined $step->{wait} && !$step->{wait} ? 'in_progress' : $self->wait_for($deleter, writing => 1);
}

# The short way answers as idem_begin does. What no package does with its claim is left open.

sub has_short_way { return 1; }

sub take
{
	my ($self, $step, $terms) = @_;
	my $is_short = $step->{short} && !defined $step->{lease} && !has_snapshot($self->{tx}) && !$self->row;

	$self->frame->{short}{ $self->{key} } = $is_short;
	return $self->SUPER::take($step, $terms);
}

sub misuses_short_claim
{
	my ($tx, $step) = @_;
	my @frames = $tx ? @{ $tx->{frames} } : return 0;
	my $has_short = sub { my ($frame, $key) = @_; $frame->{claims}{$key} && $frame->{short}{$key} };

	return any { $has_short->($frames[-1], $_) } keys %{ $frames[-1]{claims} } if $step->{action} eq 'prepare';
	return 0 if $step->{token} || $step->{action} !~ /^(?:finish|checkpoint|release|spend|forget|extend)$/;
	pop @frames if $step->{action} eq 'finish';
	return any { $has_short->($_, $step->{key}) } @frames;
}

# Counters

sub do_stats { my ($self) = @_; return $self->SUPER::do_stats =~ s/\d+//gr; }

1;
