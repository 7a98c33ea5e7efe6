# A key's row, and the answers that are made of it.
#
# Time stands still and counts in days from now, so a time of 0 or less has passed.
package IdemModel::Rows;

use strict;
use warnings;

use Exporter 'import';
use List::Util qw(max);

our @EXPORT_OK = qw(WAITS UNSPECIFIED ANY is_expired is_leased expiry finished status_of result stored_result);

use constant {    ## no critic (ProhibitConstantPragma)
	WAITS => 'waits',
	UNSPECIFIED => 'unspecified',    # the reference allows several answers
	ANY => '*'                       # the same, for one field
};

my @FIELDS = qw(response status body expires attempt token lease_end checkpoint);

sub is_expired { my ($row) = @_; return $row && defined $row->{expires} && $row->{expires} <= 0; }
sub is_leased { my ($row) = @_; return $row && $row->{token} && $row->{lease_end} > 0; }
sub expiry { my ($terms) = @_; return max(@$terms{qw(ttl keep_until)}); }

sub finished
{
	my ($terms, %response) = @_;
	return { %$terms{qw(request attempt)}, finished => 1, expires => expiry($terms), %response };
}

sub status_of
{
	my ($row) = @_;

	return 'absent' unless $row;
	return $row->{finished} ? 'completed' : is_leased($row) ? 'in_progress' : $row->{spent} ? 'interrupted' : 'abandoned';
}

sub result
{
	my ($outcome, %fields) = @_;
	$fields{lease_end} = int $fields{lease_end} if ($fields{lease_end} // ANY) ne ANY;
	return join '|', $outcome, map { $_ // '' } @fields{@FIELDS};
}

sub stored_result
{
	my ($outcome, $row) = @_;
	return result($outcome, %{ $row // {} }, token => undef);
}

1;
