# The one-statement guards on distributed tables, and the C edition's warning on a coordinator.
use strict;
use warnings;

use CitusCluster;
use Test::More;

my $cluster = CitusCluster->new;

# How many warnings one session gets for these statements.
sub count_warnings
{
	my ($sql) = @_;
	my (undef, undef, $messages) = $cluster->coordinator->psql('postgres', $sql, on_error_die => 1);

	return scalar(() = $messages =~ /WARNING: .*do not commit atomically.*\nDETAIL: .*\nHINT: .*citus_warning/g);
}

my $TAKE = 'SELECT idem_once(gen_random_uuid()::text);';

$cluster->as_superuser('CREATE EXTENSION idempotency');
is(count_warnings("$TAKE SELECT idem_once('k')"), 0, 'there is no warning without a distributed table');
is(count_warnings("$TAKE CREATE TABLE spread (n integer); SELECT create_distributed_table('spread', 'n'); $TAKE $TAKE"),
	1, 'with one, a session is warned once');
is(count_warnings("SELECT idem_once('k'), idem_lookup('other')"), 0, 'but only if it takes a key');
is(count_warnings("SET idempotency.citus_warning = off; $TAKE"), 0, 'the setting silences it');

my $NUMBERS = '[' . join(', ', map { qq({"n": $_}) } 1 .. 12) . ']';
is($cluster->as_superuser("SET idempotency.citus_warning = off; SELECT response FROM idem_insert('k2', 'spread', '$NUMBERS')"),
	$NUMBERS, 'the C edition answers in order for rows of many shards');

$cluster->as_superuser('DROP EXTENSION idempotency; DROP TABLE spread');
$cluster->install_portable;
$cluster->create_payments('text');
$cluster->as_keeper(<<'SQL');
SELECT idempotency.distribute('payments');
ALTER TABLE payments ALTER id SET DEFAULT gen_random_uuid();
CREATE FUNCTION charge_key(tenant text, key text) RETURNS jsonb LANGUAGE plpgsql
AS $$ BEGIN RETURN charge(jsonb_build_object('tenant', tenant, 'key', key)); END $$;
CREATE PROCEDURE charge_quietly(tenant text, key text) LANGUAGE plpgsql
AS $$ BEGIN PERFORM charge_key(tenant, key); END $$;
SQL

my $home = $cluster->worker_of('t');
my %node = (coordinator => $cluster->coordinator, 'own worker' => $home, 'other worker' => $cluster->other_worker($home));
my %app = map { $_ => CitusCluster::connect_to($node{$_}) } keys %node;

for my $at (sort keys %app)
{
	my $db = $app{$at};
	my $row = qq({"tenant": "t", "key": "$at"});
	my $rows = '[' . join(', ', map { qq({"key": "$at", "tenant": "$_"}) } 't', 1 .. 8) . ']';
	my %calls = (
		'a row' => "idem_insert('row $at', 'payments', '$row', 't')",
		'rows' => "idem_insert('rows $at', 'payments', '$rows', 't', response_columns => '{tenant, key}')",
		'rows without a response' => "idem_insert('silent $at', 'payments', '$rows', 't', response_columns => '{}')",
		'a function' => "idem_call('function $at', 'charge_key', '$row', 't')",
		'a procedure' => "idem_call('procedure $at', 'charge_quietly', '$row', 't')");

	for my $name (sort keys %calls)
	{
		my $sql = "SELECT outcome, response FROM $calls{$name}";
		my ($outcome, $response) = split /\|/, $db->rows_or_error($sql), 2;

		is($outcome, 'new', "$at: $name is guarded");
		is($response, $rows, "$at: the rows come in order") if $name eq 'rows';
		is_deeply([ map { $_->rows_or_error($sql) } values %app ], [ ("replay|$response") x 3 ], "$at: every node replays $name");
	}
	is($db->query("SELECT count(*) FROM payments WHERE key = '$at'"), 21, "$at: each was done once");

	is($db->rows_or_error(qq(SELECT idem_insert('bad', 'payments', '[$row, {"tenant": "t", "id": null}]', 't'))),
		'23502', "$at: an error reaches the caller");
	is($db->query("SELECT outcome FROM idem_lookup('bad', 't')") . $db->query("SELECT count(*) FROM payments WHERE key = '$at'"),
		'absent21', "$at: and leaves neither a key nor a row");
}

$_->hang_up for values %app;
done_testing();
