# One connection, through psql, that may be lost at any moment.
package IdemConnection;

use strict;
use warnings;

use IO::Handle;
use IPC::Run;
use Symbol 'gensym';

my $END_OF_ANSWER = '-- end of answer --';

sub new
{
	my ($class, $connstr) = @_;
	my $self = bless { input => gensym, output => gensym }, $class;

	$self->{psql} = IPC::Run::start(
		[ 'psql', '-XAtq', '--set=VERBOSITY=sqlstate', "--dbname=$connstr" ],
		'<pipe', $self->{input}, '>pipe', $self->{output}, '2>&1');
	$self->{input}->autoflush(1);
	return $self;
}

sub is_open
{
	my ($self) = @_;
	return defined $self->{psql};
}

# Sends a statement, and does not wait for its answer.
sub ask
{
	my ($self, $sql) = @_;

	local $SIG{PIPE} = 'IGNORE';
	print { $self->{input} } "$sql;\n\\echo $END_OF_ANSWER\n";
	return;
}

# The rows of the statement that was sent. An error or a warning dies with a line that holds just
# its SQLSTATE, and a connection that ends without one with "lost".
sub answer
{
	my ($self) = @_;
	my (@rows, $state);

	while (defined(my $line = readline $self->{output}))
	{
		chomp $line;
		if ($line eq $END_OF_ANSWER)
		{
			die "$state\n" if defined $state;
			return join "\n", @rows;
		}
		$state //= $1 if $line =~ /^(?:WARNING|ERROR|FATAL|PANIC):  (\w{5})$/;
		push @rows, $line;
	}
	$self->hang_up;
	die(($state // 'lost') . "\n");
}

sub query
{
	my ($self, $sql) = @_;

	$self->ask($sql);
	return $self->answer;
}

# The rows, or else the SQLSTATE.
sub rows_or_error
{
	my ($self, $sql) = @_;
	return eval { $self->query($sql) } // $@ =~ s/\n\z//r;
}

# Ends the connection as a client's crash would, with no word to the server.
sub hang_up
{
	my ($self) = @_;
	my $psql = delete $self->{psql} or return;

	local $SIG{PIPE} = 'IGNORE';
	$psql->signal('KILL');
	close $self->{$_} for qw(input output);
	$psql->finish;
	return;
}

1;
