# Every link between the pages leads to a file and a heading, and every test that they name exists.
use strict;
use warnings;

use File::Basename qw(dirname);
use File::Find;
use PostgreSQL::Test::Utils;
use Test::More;

sub prose_of { return slurp_file(shift) =~ s/^ *```.*?^ *```$//gmsr; }

# As GitHub makes them from the headings.
sub anchors_of
{
	return map { lc s/[^\w -]//gr =~ tr/ /-/r } prose_of(shift) =~ /^#+ (.+)$/gm;
}

sub resolves
{
	my ($page, $link) = @_;
	my ($path, $anchor) = split /#/, $link;
	my $target = $path eq '' ? $page : dirname($page) . "/$path";

	return -e $target && (!defined $anchor || grep { $_ eq $anchor } anchors_of($target));
}

my @pages = glob '*.md';
find(
	sub {
		$File::Find::prune = 1 if /^(node_modules|\..+)$/;
		push @pages, $File::Find::name if /\.md$/;
	},
	grep { -d } qw(bench clients docs examples expected portable t));

for my $page (sort @pages)
{
	my $prose = prose_of($page);
	my @links = grep { !/^[a-z]+:/ } $prose =~ s/`[^`]*`//gr =~ /\]\(([^)\s]+)\)/g;
	my @tests = $prose =~ m{[` ](t/[\w/]+\.p[lm]|sql/(?:c/)?\w+\.sql|specs/[\w/]+\.spec)(?=[` ])}g;

	is_deeply([ (grep { !resolves($page, $_) } @links), (grep { !-f } @tests) ], [], $page);
}

done_testing();
