# The SQL of the README, the tutorial and the protocol prints what they say it does.
use strict;
use warnings;

use IdemTest qw(start_node);
use IPC::Run;
use Markdown qw(sql_blocks);
use Test::More;

my $node = start_node('manual');
my $separator = '-- end of block --';

# Editors drop the spaces that psql leaves at the ends of lines, and a time differs from run to run.
sub trimmed
{
	return shift =~ s/ +$//gmr =~ s/\A\n+|\n+\z//gr =~ s/\d{4}-\d\d-\d\d [\d:.]+[-+][\d:]+\b/TIME/gr;
}

# One psql session runs the whole page, as a reader's would.
sub check_page
{
	my ($page) = @_;
	my @blocks = sql_blocks($page);
	my $script = join '', map { "$_->{sql}\\echo '$separator'\n" } @blocks;

	ok((grep { defined $_->{output} } @blocks), "$page shows output");
	IPC::Run::run([ 'psql', '--no-psqlrc', '--set=SHOW_CONTEXT=never' ], '<', \$script, '>&', \my $transcript);
	my @outputs = split /^\Q$separator\E$/m, $transcript;

	for my $i (keys @blocks)
	{
		my $name = "$page, block $i, under \"$blocks[$i]{heading}\"";

		if (defined $blocks[$i]{output})
		{
			is(trimmed($outputs[$i]), trimmed($blocks[$i]{output}), $name);
		}
		else
		{
			unlike($outputs[$i] // 'FATAL: not run', qr/ERROR|FATAL|WARNING|invalid command/, $name);
		}
	}
	return;
}

# As in "./run psql": an edition is installed, and the environment names the server. The pages share
# a database, since a reader may go from one to the other at the same prompt.
local @ENV{qw(PGHOST PGPORT PGDATABASE)} = ($node->host, $node->port, 'postgres');
check_page('README.md');
check_page('docs/tutorial.md');

my ($restock) = map { $_->{sql} } sql_blocks('docs/protocol.md');

$node->safe_psql('postgres', 'CREATE TABLE stock AS SELECT 7 AS item, 0 AS quantity');
is($node->safe_psql('postgres', "$restock $restock TABLE stock"),
	qq(new|[{"quantity": 5}]\nreplay|[{"quantity": 5}]\n7|5), "the protocol's single statement runs once");
is($node->safe_psql('postgres', $restock =~ s/AND \(SELECT outcome FROM claim\) = 'new'//r . 'TABLE stock'),
	qq(replay|[{"quantity": 5}]\n7|10), 'and twice without its condition, as the page warns');

done_testing();
