# META.json has what PGXN requires, and it and the Debian package have the extension's version.
use strict;
use warnings;

use JSON::PP qw(decode_json);
use PostgreSQL::Test::Utils;
use Test::More;

my ($version) = slurp_file('idempotency.control') =~ /^default_version = '(.*)'$/m;
my $meta = decode_json(slurp_file('META.json'));
my $provided = $meta->{provides}{idempotency};

like($version, qr/\A\d+\.\d+\.\d+\z/, 'the version is semantic');
ok($meta->{$_}, "META.json has $_") for qw(name abstract maintainer license);
is($meta->{'meta-spec'}{version}, '1.0.0', 'META.json names its specification');
is($meta->{version}, $version, 'the version of the distribution');
is($provided->{version}, $version, 'the version of what it provides');
ok(-f $provided->{$_}, "its $_ exists") for qw(file docfile);
like(slurp_file('debian/changelog'), qr/\A\S+ \(\Q$version\E-\d+\)/, 'the version of the package');

done_testing();
