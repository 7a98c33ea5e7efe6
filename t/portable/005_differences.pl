# The shared tests let the portable edition differ in exactly the points that its manual lists.
#
# A TAP test asks differs('POINT'). The other tests have their own files in expected/portable, whose
# README names the points that each shows.
use strict;
use warnings;

use File::Basename qw(basename);
use IdemTest qw(listed_differences);
use List::Util qw(uniq);
use PortableModel;
use PostgreSQL::Test::Utils;
use Test::More;

my %shown = slurp_file('expected/portable/README.md') =~ /^\| `(.+?)` \| (.+) \|$/mg;
my @files = map { basename($_) } glob 'expected/portable/*.out';

is_deeply([ sort keys %shown ], \@files, 'the README explains each expected file of the edition');

my @tests = glob 'sql/*.sql specs/*.spec t/both/*.pl t/lib/*.pm t/lib/*/*.pm';
my @met = (
	@PortableModel::POINTS,
	(map { slurp_file($_) =~ /\bdiffers\('(\w+)'\)/g } @tests),
	(map { lc tr/ /_/r } map { split /, / } values %shown));

is_deeply([ sort(uniq(@met)) ], [ sort(listed_differences()) ],
	'the shared tests meet each difference of the manual, and no other');
is(join(' ', grep { slurp_file($_) =~ /IDEM_EDITION|\\if :portable/ } @tests),
	't/lib/IdemTest.pm', 'no test tells the editions apart in another way');

done_testing();
