# The one-statement guards on distributed tables, and the refusal of keys on a coordinator.
use strict;
use warnings;

use CitusCluster;
use Test::More;

my $cluster = CitusCluster->new;

my $superuser = CitusCluster::connect_to($cluster->coordinator, $ENV{USER});

# The session has taken a key before the workers had a table.
sub check_local_keys
{
	my ($edition) = @_;
	my $TAKE = 'SELECT idem_once(gen_random_uuid()::text)';

	is($superuser->rows_or_error("SELECT idem_once('k')"), 't', "$edition: keys work while the workers have no table");
	for my $spread ("create_reference_table('spread')", "create_distributed_table('spread', 'n')")
	{
		$superuser->query("DROP TABLE IF EXISTS spread; CREATE TABLE spread (n integer); SELECT $spread");
		is($superuser->rows_or_error($TAKE), '0A000', "$edition: call $_ is refused after $spread") for 1, 2;
	}

	# idem_spend could not see a write on a worker.
	is($superuser->rows_or_error("SELECT idem_begin('leased', lease => '1h')"), '0A000', "$edition: so is a lease");
	is($superuser->rows_or_error("SELECT idem_once('k')"), 'f', "$edition: a stored key still answers");
	is($superuser->rows_or_error("BEGIN; SET LOCAL idempotency.citus_warning = off; $TAKE; COMMIT"),
		't', "$edition: the setting allows it");
	return;
}

$cluster->as_superuser('CREATE EXTENSION idempotency');
check_local_keys('C');

my $NUMBERS = '[' . join(', ', map { qq({"n": $_}) } 1 .. 12) . ']';
is($cluster->as_superuser("SET idempotency.citus_warning = off; SELECT response FROM idem_insert('k2', 'spread', '$NUMBERS')"),
	$NUMBERS, 'the C edition answers in order for rows of many shards');

$cluster->as_superuser('DROP EXTENSION idempotency; DROP TABLE spread');
$cluster->install_portable;
check_local_keys('portable');
$superuser->hang_up;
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

	is($db->rows_or_error("SELECT idem_call('function $at', 'charge_quietly', '$row', 't')"), 'ID001', "$at: another handler is refused");
	is($db->rows_or_error("SELECT idem_try('try $at', to_jsonb(n), 't') FROM unnest('{1,1,2}'::int[]) AS n"),
		"new\nreplay\nmismatch", "$at: idem_try answers");
	is($db->rows_or_error(<<"SQL"), '0A000', "$at: a loop that commits is refused");
DO \$\$ DECLARE r record; BEGIN
    FOR r IN SELECT idem_once('loop' || n, scope => 't') FROM generate_series(1, 3) AS n LOOP COMMIT; END LOOP;
END \$\$
SQL

	is($db->rows_or_error(qq(SELECT idem_insert('bad', 'payments', '[$row, {"tenant": "t", "id": null}]', 't'))),
		'23502', "$at: an error reaches the caller");
	is($db->query("SELECT outcome FROM idem_lookup('bad', 't')") . $db->query("SELECT count(*) FROM payments WHERE key = '$at'"),
		'absent21', "$at: and leaves neither a key nor a row");
}

$_->hang_up for values %app;
done_testing();
