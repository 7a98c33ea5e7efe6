# Many connections race over the same keys.
use strict;
use warnings;

use IdemTest qw(start_node differs create_payments run_clients);
use Test::More;

my $node = start_node('race', conf => 'max_connections = 40');
create_payments($node);
$node->safe_psql('postgres', <<'SQL');
CREATE TABLE answers (key text, outcome text, response jsonb);
CREATE SEQUENCE turns;
CREATE VIEW receipts AS SELECT id AS payment_id, key FROM payments;
CREATE FUNCTION charge_key(key text) RETURNS jsonb RETURN charge(jsonb_build_object('key', key));
SQL

sub query { return $node->safe_psql('postgres', shift); }

# Sixteen turns in a row share a key, so that the clients keep meeting. A retry keeps its turn.
sub race
{
	my ($name, $isolation, $call) = @_;
	my $tries = $isolation ne 'READ COMMITTED' && differs('snapshots') ? 10_000 : 1;

	query('TRUNCATE payments, answers; DELETE FROM idempotency.keys; ALTER SEQUENCE turns RESTART');
	run_clients($node, "$name: no client fails", [ <<"SQL" ], '--client=16', '--transactions=200', "--max-tries=$tries");
SELECT set_config('race.key', ((nextval('turns') - 1) / 16)::text, false)
WHERE coalesce(current_setting('race.key', true), '') = '';
BEGIN ISOLATION LEVEL $isolation;
INSERT INTO answers SELECT k, outcome, response FROM current_setting('race.key') AS k, $call;
RESET race.key;
COMMIT;
SQL

	is(query('SELECT count(*), count(DISTINCT key) FROM payments'),
		'200|200', "$name: one payment a key");
	is(query("SELECT count(*) FROM answers WHERE outcome = 'new'"), 200, "$name: one new a key");
	is( query(<<'SQL'), 0, "$name: every response names the key's payment");
SELECT count(*) FROM answers LEFT JOIN payments USING (key)
WHERE outcome <> 'in_progress' AND response IS DISTINCT FROM jsonb_build_object('payment_id', id)
SQL
	return query("SELECT count(*) FROM answers WHERE outcome = 'in_progress'");
}

for my $isolation ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE')
{
	race("$isolation, at once", $isolation, 'pay(k)');
	is(race("$isolation, waiting", $isolation, "pay(k, wait => '3min')"),
		0, "$isolation, waiting: all learn the response");
}

my $REQUEST = "jsonb_build_object('key', k), wait => '3min'";
my %ONE_STATEMENT = (
	'idem_call' => "idem_call(k, 'charge', $REQUEST)",
	'idem_call by name' => "idem_call(k, 'charge_key', $REQUEST)",
	'idem_insert' => "idem_insert(k, 'receipts', $REQUEST, response_columns => '{payment_id}')");

is(race($_, 'READ COMMITTED', $ONE_STATEMENT{$_}), 0, "$_: all learn the response") for sort keys %ONE_STATEMENT;

query("SELECT pay('storm')");
run_clients($node, 'replays of one key are never in_progress', [ <<'SQL' ], '--client=16', '--transactions=500');
SELECT 1 / (outcome = 'replay')::integer FROM pay('storm');
SQL

done_testing();
