# Reads the SQL out of the manual, so that tests run what readers see.
package Markdown;

use strict;
use warnings;

use Exporter 'import';
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(sql_blocks);

# sql_blocks(file): its sql blocks in order, each as {heading, sql, output}.
# The output is the text block that comes right after, if one does.
sub sql_blocks
{
	my ($file) = @_;
	my $page = slurp_file($file);
	my ($heading, @blocks);

	while (
		$page =~ m{ ^\#+\ (?<heading>[^\n]+)
				  | ^```sql\n (?<sql>.*?) ^```$ (?: \s+ ^```text\n (?<output>.*?) ^```$ )?
				  | ^```.*?^```$ }gmsx)
	{
		$heading = $+{heading} // $heading;
		push @blocks, { %+, heading => $heading } if defined $+{sql};
	}
	return @blocks;
}

1;
