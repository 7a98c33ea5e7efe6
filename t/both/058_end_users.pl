# examples/recipes/end_users.sql. No PostgREST runs here. The test imitates the transaction that its
# manual describes: a local role, local settings for the claims and the headers, and one statement.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('end_users', edition => 'none');

$node->safe_psql('postgres', <<'SQL');
CREATE ROLE keeper LOGIN CREATEROLE;
CREATE ROLE authenticator LOGIN NOINHERIT;
ALTER DATABASE postgres OWNER TO keeper;
SQL
$node->safe_psql('postgres', "\\i sql/lib/install.sql\n\\i examples/recipes/end_users.sql",
	extra_params => [ '--username=keeper', '--set=installer=keeper' ]);

my ($gateway, $other_gateway) = map { IdemConnection->new($node->connstr('postgres') . ' user=authenticator') } 1, 2;

# The user and the key are JSON. PostgREST reads the response's headers after the statement's rows.
sub start_request
{
	my ($db, $user, $key, $statement) = @_;

	$db->query(<<"SQL");
BEGIN;
SELECT set_config('role', 'web_user', true), set_config('search_path', 'api', true),
       set_config('request.jwt.claims', '{"sub": $user}', true),
       set_config('request.headers', '{"idempotency-key": $key}', true)
SQL
	return $db->rows_or_error(<<"SQL");
WITH source AS ($statement)
SELECT json_agg(source)::jsonb, coalesce(current_setting('response.headers', true), '') FROM source
SQL
}

sub request
{
	my @arguments = @_;
	my $answer = start_request($gateway, @arguments);

	return $gateway->rows_or_error('COMMIT') || $answer;
}

sub rpc { return "SELECT send_tip($_[0]) AS body"; }
sub insert { return "INSERT INTO tips (user_id, amount) VALUES $_[0] RETURNING *"; }

my $REPLAYED = '[{"Idempotent-Replayed": "true"}]';
my $FIRST = '[{"body": {"tip_id": 1}}]';
my $ROW = '[{"id": 3, "amount": 7, "user_id": "1"}]';

is(request(1, '"k"', rpc(5)), "$FIRST|", 'a role with no grant calls a function');
is(request(1, '"k"', rpc(5)), "$FIRST|$REPLAYED", 'its retry is marked as a replay');
is(request(2, '"k"', rpc(6)), '[{"body": {"tip_id": 2}}]|', 'another user has keys of its own');
is(request(1, '"row"', insert("('1', 7)")), "$ROW|", 'a plain insert');
is(request(1, '"row"', insert("('1', 7)")), "$ROW|$REPLAYED", 'its retry gets the first row');

is(request(1, '"k"', rpc(6)), 'PT422', 'another amount');
is(request(1, '"row"', insert("('1', 8)")), 'PT422', 'another row');
is(request(1, '"row"', rpc(7)), 'PT422', 'another operation');
is(request(1, $_, rpc(5)), 'PT400', 'a missing or unusable key') for 'null', '" "', '"' . 'k' x 1025 . '"';
is(request(1, '"two"', insert("('1', 7), ('1', 7)")), 'PT400', 'two rows under one key');
is(request('null', '"k"', rpc(5)), 'PT401', 'no user');

is(request(1, '"forged"', insert("('2', 7)")), '42501', 'the policy refuses a row for another user');
is(request(2, 'null', 'SELECT id FROM tips'), '[{"id": 2}]|', "and hides the others' rows");

start_request($other_gateway, 1, '"slow"', rpc(5));
is(request(1, '"slow"', rpc(5)), 'PT409', 'an overlapping retry');
like(request(2, '"slow"', rpc(5)), qr/tip_id.*\|$/, 'an open request does not block another user');
is(request(3, '"slow"', "SELECT guard.finish_request('666')"), 'ID003', 'another user cannot finish it');
$other_gateway->query('ROLLBACK');

is(request(3, '"k"', "SELECT guard.begin_request('send_tip', '5')"), 'ID004', 'a key that is only begun is not kept');
is(request(3, '"k"', "SELECT guard.begin_request('send_tip', '5') AS stored, guard.finish_request('666') AS given"),
	'[{"given": 666, "stored": null}]|', 'a user who calls the wrappers reaches only its own key');
is(request(1, '"k"', rpc(5)), "$FIRST|$REPLAYED", "and the other's response is as it was");

is(request(2, '"k"', "SELECT $_"), '42501', "the role may not SELECT $_")
  for "public.idem_lookup('k', 'end user 1')", "public.idem_once('next', scope => 'end user 1')",
  "public.idem_release('k', 'end user 1')", "public.idem_redact('end user 1')", '* FROM idempotency.keys';

$gateway->query("SET idempotency.ttl = '1s'");
request(1, '"brief"', rpc(5));
is($node->safe_psql('postgres', "SELECT expires_at > now() + '23h' FROM idem_lookup('brief', 'end user 1')"),
	't', 'the caller has no say in the ttl');

$node->safe_psql('postgres', "SELECT idem_redact('end user 1')");
is(request(1, '"k"', rpc(5)), qq([{"body": null}]|$REPLAYED), 'a redacted key is still a replay');
is(request(1, '"row"', insert("('1', 7)")), qq([{"id": null, "amount": 7, "user_id": "1"}]|$REPLAYED),
	'also for an insert');
is($node->safe_psql('postgres', 'SELECT count(*) FROM shop.tips'), 5, 'only the new requests made rows');

$_->hang_up for $gateway, $other_gateway;
done_testing();
