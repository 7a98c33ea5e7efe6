# The calls that ask for a key: idem_begin, idem_once, idem_call and idem_lookup.
package IdemModel::Begin;

use strict;
use warnings;

use IdemModel::Rows qw(UNSPECIFIED ANY is_expired is_leased finished status_of result stored_result);
use List::Util qw(max);

my $DEFAULT_TTL = 1;

# For idem_call, the request's identity is followed by a slash and the handler.
sub identity
{
	my ($step) = @_;
	return join '/', $step->{request}{identity}, $step->{handler} // ();
}

# Handlers count only if both have one.
sub is_same_request
{
	my @identities = @_;
	my ($one, $other) = 2 == grep({ m{/} } @identities) ? @identities : map { s{/.*}{}r } @identities;

	return $one eq $other;
}

# The table under idem_begin: 'replay', 'in_progress', 'interrupted' or 'new'.
sub decide
{
	my ($self, $step) = @_;
	my $stored = $self->stored;

	die "ID005\n" if $self->claim || $self->took_lease;
	if ($stored && !is_same_request($stored->{request}, identity($step)))
	{
		$self->{counts}{mismatched}++;
		die "ID001\n";
	}
	if ($stored && $stored->{finished})
	{
		$self->{counts}{replayed}++;
		return 'replay';
	}
	return 'in_progress' if $self->rival || is_leased($stored);
	return $stored && $stored->{spent} ? 'interrupted' : 'new';
}

sub terms
{
	my ($self, $step) = @_;
	my $earlier = $self->stored;
	my ($ttl, $issued) = ($step->{ttl} // $DEFAULT_TTL, $step->{issued_at});

	die "ID006\n" if !$earlier && defined $issued && abs($issued) >= $ttl;
	return {
		request => identity($step),
		ttl => $earlier && $earlier->{extended} ? max($ttl, $earlier->{ttl}) : $ttl,
		extended => $earlier && $earlier->{extended},
		attempt => $earlier ? $earlier->{attempt} + 1 : 1,
		keep_until => max($earlier ? $earlier->{keep_until} : 0, $issued ? $issued + $ttl : 0)
	};
}

sub count_new
{
	my ($self, $replaced) = @_;

	$self->{tx}{took}{ $self->{key} } = 1;
	$self->{counts}{new}++;
	$self->{counts}{ is_expired($replaced) ? 'expired_reused' : 'taken_over' }++ if $replaced;
	return;
}

sub in_progress
{
	my ($self, $step) = @_;
	my $stored = $self->stored;

	if ($step->{wait})
	{
		# Nobody else can end a lease that this transaction has renewed.
		die UNSPECIFIED . "\n" if !$self->rival && $self->frame->{wrote}{ $self->{key} };
		$self->wait_for($self->rival);
	}
	$self->{counts}{in_progress}++;
	return result('in_progress',
		lease_end => $self->other_that('wrote') ? ANY : is_leased($stored) ? $stored->{lease_end} : undef);
}

sub open_claim
{
	my ($self, $terms) = @_;

	$self->frame->{claims}{ $self->{key} } = $terms;
	return;
}

# Gives a free key to the step, with a lease or as a claim.
sub take
{
	my ($self, $step, $terms) = @_;
	my %new = (attempt => $terms->{attempt}, checkpoint => ($self->stored // {})->{checkpoint});

	$self->count_new($self->row);
	if (defined $step->{lease})
	{
		%new = (%new, lease_end => $step->{lease}, token => "token$step->{number}");
		$self->{tx}{tokens}{ $new{token} } = 1;
		$self->write_row({ %$terms, %new, taken_by => $self->{tx}{id} });
	}
	else
	{
		$self->open_claim($terms);
	}
	return result('new', %new);
}

sub do_begin
{
	my ($self, $step) = @_;
	my $outcome = $self->decide($step);

	return stored_result('replay', $self->row) if $outcome eq 'replay';
	return $self->in_progress($step) if $outcome eq 'in_progress';
	return result($outcome) if $outcome eq 'interrupted';

	my $terms = $self->terms($step);

	if (defined $step->{lease} && $self->other_that('changed'))
	{
		die UNSPECIFIED . "\n" unless $step->{wait};
		$self->wait_for($self->other_that('changed'), writing => 1);
	}
	return $self->take($step, $terms);
}

sub do_once
{
	my ($self, $step) = @_;
	my $row = $self->row;

	return 'f' if $self->decide($step) eq 'replay';
	$self->wait_for($self->rival) if $self->rival;
	die "ID002\n" if $self->stored;
	die UNSPECIFIED . "\n" if $step->{issued_at} && $self->other_that('changed');
	$self->write_row(finished($self->terms($step)));
	$self->count_new($row);
	return 't';
}

sub do_call
{
	my ($self, $step) = @_;

	if (!$self->{tx}{in_call})
	{
		my $answer = $self->do_begin($step);

		return $answer unless $answer =~ /^new/;
		die "P0001\n" if $step->{handler} eq 'refuse';
		$self->{tx}{in_call} = 1;
	}
	my $answer = $self->do_finish({ response => { response => '"handled"' } });

	$self->{tx}{in_call} = 0;
	return $answer;
}

sub do_lookup
{
	my ($self) = @_;
	my $status = status_of($self->stored);

	$status = 'in_progress' if $status ne 'completed' && ($self->claim || $self->rival);
	return stored_result($status, $self->stored);
}

1;
