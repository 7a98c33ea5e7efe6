# Leases and lookups under real concurrency, and on a standby.
use strict;
use warnings;

use IdemTest qw(start_node differs run_clients wait_for);
use IPC::Run;
use Test::More;

my $node = start_node('leases', init => { allows_streaming => 1 }, conf => <<'CONF');
max_connections = 40
shared_buffers = 16MB
autovacuum_naptime = 1s
CONF

sub query
{
	my ($sql) = @_;
	return $node->safe_psql('postgres', $sql);
}

# Sixteen turns in a row go for one abandoned key, every fourth of them with another request.
query(<<'SQL');
CREATE TABLE answers (key text, request jsonb, outcome text, attempt integer);
CREATE SEQUENCE turns MINVALUE 0;
SELECT count(idem_begin(n::text, '"right"', lease => '1us')) FROM generate_series(0, 199) AS n;
CREATE PROCEDURE try_takeover(turn bigint) LANGUAGE plpgsql AS $$
DECLARE
    key text := turn / 16;
    request jsonb := CASE turn % 4 WHEN 0 THEN '"wrong"' ELSE '"right"' END;
BEGIN
    INSERT INTO answers SELECT key, request, outcome, attempt FROM idem_begin(key, request, lease => '1h');
EXCEPTION WHEN SQLSTATE 'ID001' THEN
    INSERT INTO answers VALUES (key, request, 'refused');
END $$;
SQL
run_clients($node, 'many go for each abandoned key', [q{CALL try_takeover(nextval('turns'))}],
	'--client=16', '--transactions=200');
is( query(q{SELECT request, outcome, attempt, count(*), count(DISTINCT key) FROM answers
			GROUP BY 1, 2, 3 ORDER BY 1, 2}),
	qq{"right"|in_progress||2200|200\n"right"|new|2|200|200\n"wrong"|refused||800|200},
	'exactly one gets each, and never another request');

# The operator's index on the checkpoint makes each write add index entries, which a probe can race.
query(<<'SQL');
CREATE INDEX ON idempotency.key_store (checkpoint);
CREATE TABLE current (key text, token uuid);
INSERT INTO current SELECT 'moving', token FROM idem_begin('moving', lease => '1h');
CREATE FUNCTION advance() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    lease current;
BEGIN
    SELECT * INTO lease FROM current FOR UPDATE;
    IF random() < 0.9 THEN
        PERFORM idem_checkpoint(lease.key, to_jsonb(random()), token => lease.token);
    ELSE
        PERFORM idem_finish(lease.key, token => lease.token);
        lease.key := gen_random_uuid();
        UPDATE current SET key = lease.key, token = (idem_begin(lease.key, lease => '1h')).token;
    END IF;
END $$;
SQL
run_clients(
	$node,
	'a key that is being checkpointed or finished is never absent or free',
	[
		'SELECT advance()', <<'SQL' ], '--client=8', '--transactions=1000');
SELECT count(1 / ((idem_lookup(key)).outcome IN ('in_progress', 'completed'))::integer),
       count(1 / ((idem_begin(key)).outcome IN ('in_progress', 'replay'))::integer)
FROM current, generate_series(1, 20);
SQL

# Each key has one beginner, so only a lookup could stand in its way.
run_clients($node, 'lookups never make a begin answer in_progress', [ <<'LOOK', <<'BEGIN' ], '--client=8', '--transactions=500');
SELECT count(idem_lookup('client ' || n % 8)) FROM generate_series(1, 40) AS n;
LOOK
SELECT count(1 / ((idem_begin(key)).outcome = 'new' AND idem_release(key))::integer)
FROM concat('client ', :client_id) AS key, generate_series(1, 40);
BEGIN

my $token = query(q{SELECT token FROM idem_begin('awaited', lease => '1h')});
my $answer = '';
my $waiter = IPC::Run::start(
	[
		'psql', '-XAt', '-d', $node->connstr('postgres'), '-c',
		q{SELECT outcome, attempt FROM idem_begin('awaited', wait => '1h', lease => '1h')}
	],
	'>', \$answer);
wait_for(
	$node,
	q{SELECT count(*) = 1 FROM pg_stat_activity
	  WHERE wait_event IN ('Extension', 'PgSleep') AND query LIKE '%awaited%'},
	'a begin waits on a lease');
query(qq{SELECT idem_checkpoint('awaited', lease => '100ms', token => '$token')});
$waiter->finish;
is($answer, "new|2\n", 'and takes over when the lease runs out');

# Locks on a row from several savepoints would make multixacts, and can trip an assertion in heap_update.
my $multixacts = query("SELECT mxid_age('1')");
query(<<'SQL');
BEGIN;
SELECT idem_begin('own', lease => '1h'), idem_checkpoint('own', '1');
SAVEPOINT undone; SELECT idem_checkpoint('own', '2'); ROLLBACK TO undone;
SELECT idem_finish('own');
COMMIT;
SQL
is(query("SELECT mxid_age('1')"), $multixacts, 'a transaction does not lock the rows that it wrote');

$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
query(<<'SQL');
SELECT idem_begin('done'), idem_finish('done', '"paid"');
SELECT idem_begin('leased', lease => '1h'), idem_begin('lapsed', lease => '1us');
SQL
$node->wait_for_catchup($standby);
is( $standby->safe_psql('postgres',
		q{SELECT outcome, response FROM unnest('{done, leased, lapsed, unknown}'::text[]) AS key,
		  idem_lookup(key)}),
	qq{completed|"paid"\nin_progress|\nabandoned|\nabsent|},
	'a standby looks keys up');
my (undef, undef, $error) =
  $standby->psql('postgres', qq{\\set VERBOSITY sqlstate\nSELECT idem_begin('done')});
like($error, qr/25006/, 'but begins none');

SKIP:
{
	skip 'this edition has no counters', 2 if differs('counters');

	my $counted = query('SELECT new FROM idem_stats()');
	$standby->promote;
	is($standby->safe_psql('postgres', "SELECT idem_once('promoted'); SELECT new FROM idem_stats()"),
		"t\n1", 'once promoted, it counts from zero');
	is(query('SELECT new > 200, new FROM idem_stats()'), "t|$counted", 'and the primary has its own count');
}

done_testing();
