# What operators do: the purge, the view, and the functions for recovery, erasure and monitoring.
package IdemModel::Operators;

use strict;
use warnings;

use IdemModel::Rows qw(UNSPECIFIED is_expired is_leased status_of stored_result);
use List::Util qw(first);

my @COUNTERS = qw(new replayed in_progress mismatched taken_over expired_reused purged);
my $DEFAULT_LEASE = 1 / 1440;

sub do_purge
{
	my ($self, $step) = @_;
	my @keys = $self->keys_where(sub { is_expired($self->row) && !$self->other_that('changed') });

	die UNSPECIFIED . "\n" if @keys > ($step->{max_keys} // @keys);
	$self->frame->{rows}{$_} = undef for @keys;
	$self->{counts}{purged} += @keys;
	return scalar @keys;
}

# The view follows the rules of any table, which are not modelled beyond READ COMMITTED.
sub use_view
{
	my ($self) = @_;

	die UNSPECIFIED . "\n" if ($self->{tx}{isolation} // 'READ COMMITTED') ne 'READ COMMITTED';
	return;
}

sub is_in_view { my ($self) = @_; return $self->stored; }

sub do_delete
{
	my ($self) = @_;

	$self->use_view;
	return '' unless $self->is_in_view;
	die UNSPECIFIED . "\n" if $self->other_that('changed');
	$self->frame->{rows}{ $self->{key} } = undef;
	return 'deleted';
}

sub do_list
{
	my ($self) = @_;

	$self->use_view;
	return join ' ', map {
		local $self->{key} = $_;
		"$_=" . stored_result(status_of($self->row), $self->row)
	} $self->keys_where(sub { $self->is_in_view });
}

sub do_recover
{
	my ($self, $step) = @_;
	my $answer = $self->do_lookup;

	return $answer unless $answer =~ /^(?:abandoned|interrupted)/;
	my $row = $self->row;

	return $self->take({ %$step, lease => $step->{lease} // $DEFAULT_LEASE },
		{ %$row{qw(request ttl keep_until spent extended)}, attempt => $row->{attempt} + 1 });
}

sub is_redactable
{
	my ($self) = @_;
	return is_expired($self->row) || status_of($self->row) eq 'completed';
}

# 1 if it rewrote the key.
sub redact_key
{
	my ($self, $replacement) = @_;
	my $row = $self->row;
	my $writer = $self->other_that('changed');

	# It is left open whether a redaction covers a key that another is using anew.
	die UNSPECIFIED . "\n" if $writer && $self->other_that('took');
	if (is_expired($row))
	{
		$self->wait_for($writer, writing => 1) if $writer;
		$self->frame->{rows}{ $self->{key} } = undef;
		return 0;
	}
	$self->write_row({ %$row, %$replacement, status => $replacement->{status} // $row->{status} });
	return 1;
}

sub do_redact
{
	my ($self, $step) = @_;
	my @keys = $self->keys_where(
		sub { $self->is_redactable && ($step->{key} ? $self->{key} eq $step->{key} : $self->{key} =~ m{^\Q$step->{scope}/}) });
	my $rewritten = 0;

	for my $key (@keys)
	{
		local $self->{key} = $key;

		# A redaction that waits has done an unknown part of its scope.
		die UNSPECIFIED . "\n" if !$step->{key} && $self->other_that('changed');
		$rewritten += $self->redact_key($step->{response});
	}
	return $rewritten;
}

# The client whose transaction has the key, or 0 if that is prepared.
sub do_holder
{
	my ($self) = @_;
	my ($open, $key, $tx) = @$self{qw(open key tx)};
	my $other = $self->other_that('claims') || $self->other_that('wrote') || $self->row && $self->other_that('changed');

	return $self->{client} if $self->claim;
	if ($other)
	{
		my $holder = first { $open->{$_}{id} == $other->{id} } keys %$open;
		return $holder =~ /^prepared/ ? 0 : $holder;
	}
	return $self->{client} if $self->frame->{wrote}{$key} && $self->row;

	# It is left open whether the caller has a key that it has deleted, or whose claim it has ended.
	die UNSPECIFIED . "\n" if $self->holds('changed', $tx, $key) || $self->holds('claims', $tx, $key);
	return '';
}

# The two counts, and whether the two ages and the size are there.
sub do_health
{
	my ($self) = @_;
	my $is_lasting = sub { $self->is_in_view && !defined $self->row->{expires} };
	my $leased = $self->keys_where(sub { $is_lasting->() && is_leased($self->row) });
	my $abandoned = $self->keys_where($is_lasting) - $leased;
	my $expired = $self->keys_where(sub { is_expired($self->row) });

	return join '|', $leased, $abandoned, $abandoned ? 't' : '', $expired ? 't' : 'f', 't';
}

sub do_stats { my ($self) = @_; return join '|', map { $self->{counts}{$_} // 0 } @COUNTERS; }
sub do_vacuum { return ''; }

1;
