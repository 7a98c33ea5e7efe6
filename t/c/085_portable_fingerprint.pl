# Both editions give the same fingerprint for seeded random requests. --seed repeats a run.
use strict;
use warnings;
use utf8;

use Encode qw(encode_utf8);
use IdemTest qw(start_node install_edition);
use Test::More;

my $seed = $ENV{IDEM_TEST_SEED} // 1 + int rand 999_999_999;
my $count = $ENV{IDEM_TEST_LONG} ? 30_000 : 1500;
note "seed $seed";
srand $seed;

sub pick { my @choices = @_; return $choices[ rand @choices ]; }

sub digits { my ($most) = @_; return join '', map { pick(0, 0, 0 .. 9) } 0 .. rand $most; }

sub number
{
	return pick('', '-') . pick(0, 1 + int(rand 9) . digits(pick(2, 30))) . pick('', '.' . digits(pick(2, 30)))
	  . pick('', '', 'e' . pick('', '-') . int rand pick(9, 400));
}

# The ASCII part has what JSON's text gives a meaning to.
sub string
{
	my ($alphabet) = @_;
	my @parts = (qw(a b A 1 \" \\\\ / \n \u0001 \u007f : { } [ ] null), ',', ' ', '\\": ', @$alphabet, @$alphabet);

	return '"' . join('', map { pick(@parts) } 1 .. rand pick(3, 3, 40)) . '"';
}

sub value
{
	my ($alphabet, $depth) = @_;
	my $kind = $depth == 0 ? 'scalar' : pick(qw(scalar array object object));

	return pick('null', 'true', 'false', number(), number(), string($alphabet), string($alphabet)) if $kind eq 'scalar';
	my @members = map { value($alphabet, $depth - 1) } 1 .. rand 6;
	return '[' . join(',', @members) . ']' if $kind eq 'array';
	return '{' . join(',', map { string($alphabet) . ":$_" } @members) . '}';
}

# The portable edition encodes deep levels in another way, so a third of the values lie below many.
sub request
{
	my ($alphabet) = @_;
	my $json = value($alphabet, int rand 4);

	$json = pick("[$json,1]", '{' . string($alphabet) . ":$json}") for 1 .. pick(0, 0, 12 + rand 10);
	return $json;
}

my $node = start_node('node', edition => 'none');
my %alphabets = (
	UTF8 => [qw(é 키 😀 ÿ Ā)],
	SQL_ASCII => [qw(é 키)],
	LATIN9 => [qw(é € Š ÿ)],    # here, names sort otherwise than in UTF-8
	EUC_KR => [qw(키 가 € α)]);

for my $encoding (sort keys %alphabets)
{
	my @rows = map {
		join "\t", $_, pick('\N', (request($alphabets{$encoding}) =~ s/\\/\\\\/gr) x 9),
		  pick('\N', '\\\\x' . join '', map { sprintf '%02x', rand 256 } 1 .. rand pick(3, 200))
	} 1 .. ($encoding eq 'UTF8' ? $count : $count / 5);
	push @rows, join "\t", 'deep', '[{"a":' x 1000 . '1' . '}]' x 1000, '\N';
	push @rows, join "\t", 'heavy', '{"a":[[' . join(',', ('1.50', 'null', '-7', '[]', 'true') x 15_000) . ']]}', '\N'
	  if $encoding eq 'UTF8';
	push @rows, join "\t", 'wide', '[' . join(',', 1 .. 20_000) . ']', '\N';

	my %fingerprints;
	for my $edition (qw(c portable))
	{
		my $database = lc "${edition}_$encoding";

		$node->safe_psql('postgres', "CREATE DATABASE $database TEMPLATE template0 ENCODING '$encoding'");
		install_edition($node, $database, $edition);
		$fingerprints{$edition} = [ split /\n/, $node->safe_psql($database, encode_utf8(<<"SQL")) ];
SET client_encoding = 'UTF8';
CREATE TABLE requests (key text, request jsonb, body bytea);
COPY requests FROM STDIN;
@{[ join "\n", @rows ]}
\\.
SELECT FROM requests, idem_begin(key, request, request_body => body, lease => '1h');
SELECT key, fingerprint FROM idempotency.key_store ORDER BY key;
SQL
	}
	is(scalar(grep { /\|/ } @{ $fingerprints{c} }), scalar @rows, "$encoding: every request has a fingerprint");
	is_deeply($fingerprints{portable}, $fingerprints{c}, "$encoding: the editions agree, with seed $seed");
}

done_testing();
