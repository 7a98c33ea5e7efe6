# Databases in other encodings than UTF-8.
use strict;
use warnings;

use Encode 'encode';
use IdemTest qw(start_node install_edition);
use Test::More;

my $node = start_node('encodings');

# Returns the rows, or the error with its SQLSTATE and detail.
sub run_in
{
	my ($database, $sql, $client_encoding) = @_;
	my (undef, $rows, $error) = $node->psql($database, $sql,
		connstr => $node->connstr($database) . ' client_encoding=' . ($client_encoding // 'UTF8'),
		extra_params => ['--set=VERBOSITY=verbose']);

	return $error || $rows;
}

my ($e_acute, $hangul) = map { encode('UTF-8', $_) } "\x{e9}", "\x{d55c}";

# A letter of each encoding, and its bytes there.
for my $case ([ LATIN1 => $e_acute, 1 ], [ EUC_KR => $hangul, 2 ], [ SQL_ASCII => $hangul, 3 ])
{
	my ($encoding, $letter, $width) = @$case;
	my $fitting = int(1024 / $width);

	# jsonb orders members by their length in bytes, so these come in another order in UTF-8.
	my $request = qq({"$letter": "$letter", "zz": [1, "a$letter"], "z": {"$letter$letter": null, "zzz": 1}});
	my $call = "SELECT outcome, response = '$request' FROM idem_call('$letter', 'echo$letter', '$request', scope => '$letter')";
	my $fingerprint = "SELECT idem_once('$encoding', '$request'), idem_once('$encoding scalar', '\"$letter\"');"
	  . "SELECT fingerprint FROM idempotency.key_store WHERE key LIKE '$encoding%' ORDER BY key";

	$node->safe_psql('postgres', qq(CREATE DATABASE "$encoding" ENCODING '$encoding' TEMPLATE template0));
	install_edition($node, $encoding);
	is( run_in($encoding,
			"CREATE FUNCTION echo$letter(jsonb) RETURNS jsonb RETURN \$1; $call; $call"),
		"new|t\nreplay|t", "$encoding: key, scope, handler, request and response beyond ASCII");
	like(run_in($encoding, "SELECT idem_once('$letter', '1', scope => '$letter')"),
		qr/ID001: .*The key is "$letter" in scope "$letter"/s, "$encoding: an error names the key");

	my $here = run_in($encoding, $fingerprint);
	like($here, qr/\At\|t(\n\\x\w{64}){2}\z/, "$encoding: requests are stored");
	is($here, run_in('postgres', $fingerprint), "$encoding: with the fingerprints that UTF-8 gives");

	is(run_in($encoding, "SELECT idem_once(repeat('$letter', $fitting))"), 't', "$encoding: the longest key");
	like(run_in($encoding, "SELECT idem_once(repeat('$letter', $fitting + 1))"),
		qr/54000: .*1024 bytes/, "$encoding: the limit counts this encoding's bytes");
}

is(run_in('SQL_ASCII', <<'SQL', 'SQL_ASCII'), 't|t|f', 'SQL_ASCII: bytes that are no UTF-8 are keys and requests');
SELECT idem_once(E'\xff', to_jsonb(E'\xff'::text)), idem_once(E'\xfe'), idem_once(E'\xff', to_jsonb(E'\xff'::text))
SQL
like(run_in('SQL_ASCII', q{SELECT idem_once(E'\xff', to_jsonb(E'\xfe'::text))}, 'SQL_ASCII'),
	qr/ID001/, 'SQL_ASCII: and are told apart');

is(run_in('LATIN1', q{SELECT idem_once(E'\xa0'), idem_once(E'\x85')}), 't|t', 'LATIN1: only ASCII is blank');

like(run_in('EUC_KR', q{SELECT idem_once('private', to_jsonb(E'\xc9\xa1'::text))}),
	qr/22P05/, 'EUC_KR: a character that Unicode lacks is a clear error');

done_testing();
