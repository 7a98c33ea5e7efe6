# What docs/reference.md says each step must answer. It knows no SQL and no server.
#
# Time stands still and counts in days from now, so a time of 0 or less has passed. A transaction
# is a stack of frames: the last is its state, and the others are what its savepoints restore.
package IdemModel;

use strict;
use warnings;

use Exporter 'import';
use List::Util qw(any first max min);
use Storable 'dclone';

our @EXPORT_OK = qw(WAITS UNSPECIFIED ANY);

use constant {    ## no critic (ProhibitConstantPragma)
	WAITS => 'waits',
	UNSPECIFIED => 'unspecified',    # the reference allows several answers
	ANY => '*'                       # the same, for one field
};

my @FIELDS = qw(response status body expires attempt token lease_end checkpoint);
my @COUNTERS = qw(new replayed in_progress mismatched taken_over expired_reused purged);
my $DEFAULT_TTL = 1;

sub new
{
	my ($class) = @_;
	return bless { committed => {}, open => {}, counts => { map { $_ => 0 } @COUNTERS } }, $class;
}

# The answer to a step of a client, or its SQLSTATE. A step that waits is applied again later.
sub apply
{
	my ($self, $step) = @_;
	my $client = $step->{client};
	my $action = $self->can("do_$step->{action}");

	return WAITS if $self->_sleeps($step);
	return UNSPECIFIED if $self->_is_reserved($step);
	delete $self->{waiter} if $self->{waiter} && $self->{waiter}{client} eq $client;

	local $self->{client} = $client;
	local $self->{key} = $step->{key};
	local $self->{tx} = $self->{open}{$client} //=
	  { id => $step->{number}, autocommit => 1, frames => [ _empty_frame() ] };

	my $answer = eval {
		my $result = $self->$action($step);
		$self->do_commit if $self->{tx}{autocommit} && $self->{open}{$client};
		$result;
	};
	return $answer // $self->_stop($@ =~ s/\n\z//r);
}

sub _stop
{
	my ($self, $reason) = @_;

	return $reason if $reason eq WAITS || $reason eq UNSPECIFIED;
	die "$reason\n" unless $reason =~ /^\w{5}$/;
	$self->do_rollback_to({ depth => $#{ $self->{tx}{frames} } });
	$self->{tx}{failed} = 1;
	$self->do_rollback if $self->{tx}{autocommit};
	return $reason;
}

# What the generator of steps may ask.

sub transaction_of { my ($self, $client) = @_; return $self->{open}{$client}; }
sub prepared { my ($self) = @_; return grep { /^prepared/ } sort keys %{ $self->{open} }; }
sub lease_on { my ($self, $key) = @_; return ($self->{committed}{$key} // {})->{token}; }

# Transactions

sub _empty_frame { return { claims => {}, rows => {}, wrote => {} }; }
sub _frame { my ($self) = @_; return $self->{tx}{frames}[-1]; }

sub do_start
{
	my ($self, $step) = @_;

	@{ $self->{tx} }{qw(autocommit isolation)} = (0, $step->{isolation});
	return '';
}

sub do_savepoint
{
	my ($self) = @_;

	push @{ $self->{tx}{frames} }, dclone($self->_frame);
	return '';
}

sub do_release_savepoint
{
	my ($self, $step) = @_;
	my $frames = $self->{tx}{frames};

	splice @$frames, $step->{depth} - 1, @$frames - $step->{depth};
	return '';
}

sub do_rollback_to
{
	my ($self, $step) = @_;
	my $frames = $self->{tx}{frames};

	splice @$frames, $step->{depth};
	push @$frames, @$frames ? dclone($frames->[-1]) : _empty_frame();
	$self->{tx}{failed} = 0;
	return '';
}

sub do_rollback
{
	my ($self, $step) = @_;

	delete $self->{open}{ $step->{prepared} // $self->{client} };
	return '';
}

sub do_disconnect { my ($self) = @_; return $self->do_rollback; }

sub _leave_client
{
	my ($self) = @_;

	$self->do_rollback;
	die "ID004\n" if %{ $self->_frame->{claims} };
	$self->{tx}{frames} = [ $self->_frame ];
	return $self->{tx};
}

sub do_prepare
{
	my ($self, $step) = @_;

	$self->{open}{"prepared$step->{number}"} = $self->_leave_client;
	return '';
}

sub do_commit
{
	my ($self, $step) = @_;
	my $tx = $step->{prepared} ? delete $self->{open}{ $step->{prepared} } : $self->_leave_client;

	$self->{committed} = { %{ $self->{committed} }, %{ $tx->{frames}[-1]{rows} } };
	return '';
}

# A key, as this transaction and the others have it

sub _row
{
	my ($self) = @_;
	my ($rows, $key) = ($self->_frame->{rows}, $self->{key});

	return exists $rows->{$key} ? $rows->{$key} : $self->{committed}{$key};
}

sub _is_expired { my ($row) = @_; return $row && defined $row->{expires} && $row->{expires} <= 0; }
sub _is_leased { my ($row) = @_; return $row && $row->{token} && $row->{lease_end} > 0; }
sub _stored { my ($self) = @_; return _is_expired($self->_row) ? undef : $self->_row; }
sub _claim { my ($self) = @_; return $self->_frame->{claims}{ $self->{key} }; }

sub _took_lease
{
	my ($self) = @_;
	my $row = $self->_row;

	return $row && $row->{token} && $row->{taken_by} == $self->{tx}{id};
}

# A claim that a rollback to a savepoint would reopen still keeps others out.
my %HOLDS = (
	claims => sub { my ($tx, $key) = @_; any { $_->{claims}{$key} } @{ $tx->{frames} } },
	wrote => sub { my ($tx, $key) = @_; $tx->{frames}[-1]{wrote}{$key} },
	changed => sub { my ($tx, $key) = @_; exists $tx->{frames}[-1]{rows}{$key} });

# Another open transaction that holds the key in that way.
sub _other
{
	my ($self, $how) = @_;
	my $tx =
	  first { $_ != $self->{tx} && $HOLDS{$how}->($_, $self->{key}) } values %{ $self->{open} };

	return $tx && { id => $tx->{id}, how => $how };
}

# An expired row that another is only deleting is absent either way.
sub _rival
{
	my ($self) = @_;
	return $self->_other($self->_stored ? 'changed' : 'wrote') || $self->_other('claims');
}

sub _wait_for
{
	my ($self, $rival, %more) = @_;

	$self->{waiter} = { client => $self->{client}, key => $self->{key}, rival => $rival, %more };
	die WAITS . "\n";
}

# A waiter looks again only when the transaction that it waits for lets go.
sub _sleeps
{
	my ($self, $step) = @_;
	my $waiter = $self->{waiter};
	my $rival = $waiter && $waiter->{client} eq $step->{client} && $waiter->{rival} or return 0;

	return
	  any { $_->{id} == $rival->{id} && $HOLDS{ $rival->{how} }->($_, $waiter->{key}) }
	  values %{ $self->{open} };
}

# Whether a writer that waits for a purge has the key meanwhile is left open.
sub _is_reserved
{
	my ($self, $step) = @_;
	my $waiter = $self->{waiter};

	return $waiter && $waiter->{writing} && $waiter->{client} ne $step->{client}
	  && $waiter->{key} eq ($step->{key} // '');
}

sub _write
{
	my ($self, $row) = @_;
	my $deleter = $self->_other('changed');

	$self->_wait_for($deleter, writing => 1) if $deleter;
	$self->_frame->{rows}{ $self->{key} } = $row;
	$self->_frame->{wrote}{ $self->{key} } = 1;
	return $row;
}

sub _result
{
	my ($outcome, %fields) = @_;
	return join '|', $outcome, map { $_ // '' } @fields{@FIELDS};
}

sub _stored_result
{
	my ($outcome, $row) = @_;
	return _result($outcome, %{ $row // {} }, token => undef);
}

# The guard

# The table under idem_begin: 'replay', 'in_progress' or 'new'.
sub _decide
{
	my ($self, $step) = @_;
	my $stored = $self->_stored;

	die "ID005\n" if $self->_claim || $self->_took_lease;
	if ($stored && $stored->{request} ne $step->{request}{identity})
	{
		$self->{counts}{mismatched}++;
		die "ID001\n";
	}
	if ($stored && $stored->{finished})
	{
		$self->{counts}{replayed}++;
		return 'replay';
	}
	return $self->_rival || _is_leased($stored) ? 'in_progress' : 'new';
}

sub _terms
{
	my ($self, $step) = @_;
	my $earlier = $self->_stored;
	my ($ttl, $issued) = ($step->{ttl} // $DEFAULT_TTL, $step->{issued_at});

	die "ID006\n" if !$earlier && defined $issued && abs($issued) >= $ttl;
	return {
		request => $step->{request}{identity},
		ttl => $ttl,
		attempt => $earlier ? $earlier->{attempt} + 1 : 1,
		keep_until => max($earlier ? $earlier->{keep_until} : 0, $issued ? $issued + $ttl : 0)
	};
}

sub _expiry { my ($terms) = @_; return max(@$terms{qw(ttl keep_until)}); }

sub _finished
{
	my ($terms, %response) = @_;
	return { %$terms{qw(request attempt)}, finished => 1, expires => _expiry($terms), %response };
}

sub _count_new
{
	my ($self, $replaced) = @_;

	$self->{counts}{new}++;
	$self->{counts}{ _is_expired($replaced) ? 'expired_reused' : 'taken_over' }++ if $replaced;
	return;
}

sub _in_progress
{
	my ($self, $step) = @_;
	my $stored = $self->_stored;

	if ($step->{wait})
	{
		# Nobody else can end a lease that this transaction has renewed.
		die UNSPECIFIED . "\n" if !$self->_rival && $self->_frame->{wrote}{ $self->{key} };
		$self->_wait_for($self->_rival);
	}
	$self->{counts}{in_progress}++;
	return _result('in_progress',
		lease_end => $self->_other('wrote') ? ANY : _is_leased($stored) ? $stored->{lease_end} : undef);
}

sub do_begin
{
	my ($self, $step) = @_;
	my $outcome = $self->_decide($step);
	my ($row, $earlier) = ($self->_row, $self->_stored // {});

	return _stored_result('replay', $row) if $outcome eq 'replay';
	return $self->_in_progress($step) if $outcome eq 'in_progress';

	my $terms = $self->_terms($step);

	if (defined $step->{lease} && $self->_other('changed'))
	{
		die UNSPECIFIED . "\n" unless $step->{wait};
		$self->_wait_for($self->_other('changed'), writing => 1);
	}

	my %new = (attempt => $terms->{attempt}, checkpoint => $earlier->{checkpoint});

	$self->_count_new($row);
	if (defined $step->{lease})
	{
		%new = (%new, lease_end => $step->{lease}, token => "token$step->{number}");
		$self->{tx}{tokens}{ $new{token} } = 1;
		$self->_write({ %$terms, %new, taken_by => $self->{tx}{id} });
	}
	else
	{
		$self->_frame->{claims}{ $self->{key} } = $terms;
	}
	return _result('new', %new);
}

sub do_once
{
	my ($self, $step) = @_;
	my $row = $self->_row;

	return 'f' if $self->_decide($step) eq 'replay';
	$self->_wait_for($self->_rival) if $self->_rival;
	die "ID002\n" if $self->_stored;
	die UNSPECIFIED . "\n" if $step->{issued_at} && $self->_other('changed');
	$self->_write(_finished($self->_terms($step)));
	$self->_count_new($row);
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

sub _is_uncommitted_elsewhere
{
	my ($self, $token) = @_;
	return any { $_ != $self->{tx} && $_->{tokens}{$token} } values %{ $self->{open} };
}

# The row, if the step may act on its lease.
sub _own_lease
{
	my ($self, $step) = @_;
	my ($row, $token) = ($self->_row, $step->{token});

	return if $self->_claim;
	return $self->_took_lease ? $row : () unless $token;

	my $matches = $row && ($row->{token} // '') eq $token;

	die UNSPECIFIED . "\n" if !$matches && $self->_is_uncommitted_elsewhere($token);
	$self->_wait_for($self->_rival) if $matches && $self->_rival;
	return $matches ? $row : ();
}

sub do_finish
{
	my ($self, $step) = @_;
	my $terms = !$step->{token} && $self->_claim || $self->_own_lease($step) or die "ID003\n";
	my $row = $self->_write(_finished($terms, %{ $step->{response} }));

	delete $self->_frame->{claims}{ $self->{key} };
	return _stored_result('new', $row);
}

sub do_checkpoint
{
	my ($self, $step) = @_;

	die "22023\n" if !$step->{token} && $self->_claim;
	my %row = %{ $self->_own_lease($step) or die "ID003\n" };

	$row{checkpoint} = $step->{checkpoint} // $row{checkpoint};
	$row{lease_end} = $step->{lease} // $row{lease_end};
	return $self->_write(\%row)->{lease_end};
}

sub do_release
{
	my ($self, $step) = @_;

	return 't' if !$step->{token} && delete $self->_frame->{claims}{ $self->{key} };
	my $row = $self->_own_lease($step) or return 'f';

	$self->_write(
		{
			%$row,
			token => undef,
			lease_end => min($row->{lease_end}, 0),
			expires => defined $row->{checkpoint} ? undef : _expiry($row)
		});
	return 't';
}

sub _status
{
	my ($row) = @_;
	return !$row ? 'absent' : $row->{finished} ? 'completed' : _is_leased($row) ? 'in_progress' : 'abandoned';
}

sub do_lookup
{
	my ($self) = @_;
	my $status = _status($self->_stored);

	$status = 'in_progress' if $status ne 'completed' && ($self->_claim || $self->_rival);
	return _stored_result($status, $self->_stored);
}

# Operating it

# The keys for which the test is true, in order.
sub _keys_where
{
	my ($self, $test) = @_;
	my %known = (%{ $self->{committed} }, %{ $self->_frame->{rows} });

	return grep { local $self->{key} = $_; $test->() } sort keys %known;
}

sub do_purge
{
	my ($self, $step) = @_;
	my @keys = $self->_keys_where(sub { _is_expired($self->_row) && !$self->_other('changed') });

	die UNSPECIFIED . "\n" if @keys > ($step->{max_keys} // @keys);
	$self->_frame->{rows}{$_} = undef for @keys;
	$self->{counts}{purged} += @keys;
	return scalar @keys;
}

# The view follows the rules of any table, which are not modelled beyond READ COMMITTED.
sub _use_view
{
	my ($self) = @_;

	die UNSPECIFIED . "\n" if ($self->{tx}{isolation} // 'READ COMMITTED') ne 'READ COMMITTED';
	return;
}

sub do_forget
{
	my ($self) = @_;

	$self->_use_view;
	return '' unless $self->_stored;
	die UNSPECIFIED . "\n" if $self->_other('changed');
	$self->_frame->{rows}{ $self->{key} } = undef;
	return 'forgotten';
}

sub do_list
{
	my ($self) = @_;

	$self->_use_view;
	return join ' ', map {
		local $self->{key} = $_;
		"$_=" . _stored_result(_status($self->_row), $self->_row)
	} $self->_keys_where(sub { $self->_stored });
}

sub do_stats { my ($self) = @_; return join '|', @{ $self->{counts} }{@COUNTERS}; }
sub do_vacuum { return ''; }

1;
