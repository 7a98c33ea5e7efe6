# The shared tests let the portable edition differ in exactly the points that its manual lists.
#
# t/differences/ has a file POINT.diff for each row of that table. It says what the tests see of the
# point, and holds the patch that turns expected/ into what the portable edition prints. To add to
# it, paste a hunk from regression.diffs. A TAP test asks differs('POINT').
use strict;
use warnings;

use lib 't/differences';

use PortableModel;
use PostgreSQL::Test::Utils;
use Test::More;

my ($section) = slurp_file('docs/portable.md') =~ /^## Differences from the C edition$(.*?)^## /ms
  or die 'the page lists no differences';
my (undef, @listed) = map { lc tr/ /_/r } $section =~ /^\| (.+?) \|/mg;
my @points = map { m{(\w+)\.diff$} } glob 't/differences/*.diff';

is_deeply([ sort @points ], [ sort @listed ], 'each difference in the manual has its file, and no other has');

my @tests = grep { $_ ne $0 } glob 'sql/*.sql specs/*.spec t/*.pl t/lib/*.pm t/lib/*/*.pm';
my @asked = (@PortableModel::POINTS, map { slurp_file($_) =~ /\bdiffers\('(\w+)'\)/g } @tests);
my %is_tested = map { $_ => 1 } @asked, grep { slurp_file("t/differences/$_.diff") =~ /^@@/m } @points;

is_deeply([ sort keys %is_tested ], [ sort @points ], 'the shared tests meet each of them, and no other');
is(join(' ', grep { slurp_file($_) =~ /IDEM_EDITION|\\if :portable/ } @tests),
	't/lib/IdemTest.pm', 'no test tells the editions apart in another way');

done_testing();
