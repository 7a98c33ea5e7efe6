# The functions for operators under load, beside a prepared transaction, and on a standby.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node create_payments run_clients wait_for);
use PostgreSQL::Test::Cluster;
use Test::More;

my $node = start_node('operators', init => { allows_streaming => 1 }, conf => <<'CONF');
max_connections = 30
max_prepared_transactions = 1
CONF
create_payments($node);

sub query { return $node->safe_psql('postgres', shift); }

query(<<'SQL');
CREATE TABLE recovered (key text);
SELECT count(idem_begin(n::text, lease => '1 microsecond')) FROM generate_series(1, 200) n;
CREATE SEQUENCE turn START 4;
SQL
run_clients($node, 'four jobs recover the same keys', [ <<'SQL' ], '--client=4', '--transactions=200');
SELECT nextval('turn') / 4 AS key \gset
INSERT INTO recovered SELECT :key FROM idem_recover(:key::text, lease => '1h') WHERE outcome = 'new';
SQL
is(query('SELECT count(*), count(DISTINCT key) FROM recovered'), '200|200', 'each key goes to one of them');

# Large responses fill the pages, so that the rewritten rows move.
query("SELECT count(pay(n::text || 'p')) FROM generate_series(1, 5) n");
run_clients(
	$node, 'retries meet redactions',
	[
		"SELECT idem_redact('', response => to_jsonb(repeat(random()::text, 50)))",
		"SELECT 1 / (outcome = 'replay')::integer FROM pay(ceil(random() * 5)::text || 'p')",
		'SELECT 1 / (leased = 200)::integer FROM idem_health()'
	],
	'--client=4', '--transactions=150');
is(query('SELECT count(*) FROM payments'), 5, 'and none of them pays again');

# A redaction that waits for a row must not keep vacuum from the index.
query("SELECT count(idem_once(n::text, scope => 'many')) FROM generate_series(1, 260) n");
query("DELETE FROM idempotency.keys WHERE scope = 'many' AND key::integer > 250");
my ($locker, $redactor) = map { IdemConnection->new($node->connstr('postgres')) } 1 .. 2;
$locker->query("BEGIN; SELECT FROM idempotency.key_store WHERE (scope, key) = ('many', '7') FOR UPDATE");
$redactor->ask("SELECT idem_redact('many')");
wait_for($node, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted', 'a redaction waits for a row');
query("SET statement_timeout = '120s'; VACUUM (INDEX_CLEANUP ON) idempotency.key_store");
$locker->hang_up;
is($redactor->answer, 250, 'vacuum passes it, and it then rewrites every key once');
$redactor->hang_up;

query("BEGIN; SAVEPOINT s; SELECT pay('prepared'); PREPARE TRANSACTION 'p'");
is(query("SELECT idem_holder('prepared')"), 0, 'a prepared transaction is holder 0');
query("COMMIT PREPARED 'p'");
is(query("SELECT idem_holder('prepared') IS NULL"), 't', 'until it ends');

query("SELECT idem_begin('abandoned', lease => '1 microsecond')");
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
is($standby->safe_psql('postgres', "SELECT leased, abandoned, oldest_abandoned > '0' FROM idem_health()"),
	'200|1|t', 'idem_health works on a standby');

query("SELECT count(idem_once('done-' || n)) FROM generate_series(1, 20000) n; ANALYZE");
cmp_ok(query(<<'SQL'), '<', 1000, 'it reads the unfinished keys, and not the table');
BEGIN;
DO 'BEGIN PERFORM idem_health(); END';
SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_all_tables WHERE relid = 'idempotency.key_store'::regclass;
SQL

done_testing();
