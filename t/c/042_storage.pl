# The disk space and the autovacuum settings that docs/operations.md states are the table's.
use strict;
use warnings;

use IdemTest qw(start_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('storage');
my $page = slurp_file('docs/operations.md');
my $table = "'idempotency.key_store'::regclass";

sub query { return $node->safe_psql('postgres', shift); }

my %settings = $page =~ /^\| `(\w*vacuum\w+)` \| `(.+?)` \|/mg;
for ([ table => 'oid' ], [ 'TOAST table' => 'reltoastrelid' ])
{
	my ($name, $column) = @$_;
	my $options = query("SELECT unnest(reloptions) FROM pg_class WHERE oid = (SELECT $column FROM pg_class WHERE oid = $table)");

	is_deeply({ split /[=\n]/, $options }, \%settings, "the settings of the $name");
}

my $keys = 100_000;
my ($stated) = $page =~ /about (\d+) bytes/ or die 'the page states no size';
query("SELECT count(idem_once(md5(n::text)::uuid::text, '{}')) FROM generate_series(1, $keys) n");
my $measured = query("SELECT pg_total_relation_size($table) / $keys");
note "$measured bytes a key";
cmp_ok(abs($measured / $stated - 1), '<', 0.05, 'the bytes a key');

done_testing();
