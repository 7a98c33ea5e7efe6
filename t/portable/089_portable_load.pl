# No ordinary load makes the portable edition slow or makes it fail. These count work, not time.
use strict;
use warnings;

use IdemTest qw(portable_script wait_for);
use List::Util qw(max);
use PortableTest qw(start_host as_role connect_as);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_host('host', conf => "autovacuum = off\ntrack_functions = pl");
as_role($node, 'admin', portable_script() . <<'SQL');
CREATE FUNCTION store(prefix text, keys integer, ttl interval = NULL) RETURNS bigint
RETURN (SELECT count(*) FROM generate_series(1, keys) AS n WHERE idem_once(prefix || n, ttl => ttl));

-- Keys that expire at once, with a response that cannot be compressed.
CREATE PROCEDURE store_large(prefix text, keys integer, bytes integer, lease interval = NULL) LANGUAGE plpgsql AS $$
DECLARE
    body bytea := (SELECT string_agg(sha256(int4send(n)), '') FROM generate_series(1, bytes / 32) AS n);
BEGIN
    FOR n IN 1 .. keys LOOP
        PERFORM idem_begin(prefix || n, ttl => '1us', lease => lease), idem_finish(prefix || n, response_body => body);
        COMMIT;
    END LOOP;
END $$;

CREATE TABLE duties AS SELECT 'duty' || n AS key FROM generate_series(1, 2000) AS n
WHERE idempotency.has_purge_duty('duty' || n, '');
SQL
my @duties = split /\n/, as_role($node, 'admin', 'TABLE duties');
my ($one, $two) = map { connect_as($node, 'admin') } 1 .. 2;
my $ROWS = 'SELECT count(*) FROM idempotency.key_store';

sub start_with
{
	my ($sql) = @_;

	as_role($node, 'admin', "TRUNCATE idempotency.key_store; SET idempotency.purge = off; $sql");
	return;
}

# The entries of the expiry index that a new session reads for these commands.
sub entries_read
{
	my ($sql) = @_;
	my $count = "SELECT pg_stat_force_next_flush();\nSELECT pg_stat_get_tuples_returned('idempotency.key_store_expiry'::regclass);";
	my @numbers = as_role($node, 'admin', "$count\n$sql;\n$count") =~ /^(\d+)$/mg;

	return $numbers[-1] - $numbers[0];
}

sub purging_request { return sprintf "SELECT idem_once('%s')", shift @duties; }

start_with("SELECT store('event', 3000, '1us')");
cmp_ok(entries_read("SELECT store('event', 3000)"), '<=', 6000, 'a batch that reuses its expired keys passes them once');

start_with("SELECT store('old', 3000, '1us')");
$one->query('BEGIN; SELECT idem_purge()');
cmp_ok(entries_read("SELECT store('event', 3000)"), '<=', 6000, 'so does a batch beside a purge');
$one->query('ROLLBACK');
as_role($node, 'admin', "SELECT store('later', 3000)");
cmp_ok($two->query("$ROWS WHERE key LIKE 'old%'"), '<', 3000, 'requests find the keys of a purge that was rolled back');

start_with("SELECT store('old', 3000, '1us')");
$one->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$two->query('SELECT idem_purge()');
cmp_ok(max(map { entries_read(purging_request()) } 1 .. 3), '<', 300, 'a new session passes no keys that were purged under an old snapshot');
$one->query('COMMIT');

# A scan that enable_seqscan forbids gets a vast cost, for which the server compiles it at each call.
my $plans = '';
$node->psql('shop', <<'SQL', stderr => \$plans, on_error_die => 1);
LOAD 'auto_explain';
SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on; SET auto_explain.log_level = notice;
SELECT idem_purge();
SQL
ok($plans =~ /Scan on purge_position/ && $plans !~ /cost=\d{10}/, 'idem_purge has no plan that is worth compiling');

start_with("CALL store_large('large', 40, 1000000)");
$node->safe_psql('shop', 'CHECKPOINT');
my $lsn = $node->lsn('insert');
as_role($node, 'admin', purging_request());
cmp_ok($one->query("SELECT pg_current_wal_insert_lsn() - '$lsn'"), '<', 8e6, 'a small request logs little for large responses');
cmp_ok($one->query("$ROWS WHERE key LIKE 'large%'"), '<', 40, 'but deletes some');
for my $lease ('NULL', "'1h'")
{
	start_with("CALL store_large('backlog', 20, 300000)");
	as_role($node, 'admin', "CALL store_large('large', 20, 300000, $lease)");
	cmp_ok($one->query($ROWS), '<=', 2, "large responses work off their backlog and keep up, with the lease $lease");
}

# The commit waits for the parent's row. Its holder then reuses a key that the purge will delete.
start_with(<<'SQL');
CREATE TABLE parent (id integer PRIMARY KEY);
CREATE TABLE child (id integer REFERENCES parent INITIALLY DEFERRED);
INSERT INTO parent VALUES (1);
SELECT store('old', 10, '1us');
SQL
$two->query('BEGIN; SELECT FROM parent FOR UPDATE');
$one->query('BEGIN; ' . purging_request() . '; INSERT INTO child VALUES (1)');
$one->ask('COMMIT');
wait_for($node, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted', 'a commit waits for a deferred foreign key');
is($two->rows_or_error("SELECT idem_once('old1'); COMMIT"), 't', 'the other transaction reuses an expired key');
is(eval { $one->answer } // $@, '', 'and both commit');
is($one->query("$ROWS WHERE key LIKE 'old%'"), 1, 'with the purge');

start_with(<<'SQL');
SELECT store('old', 1, '1us');
CREATE TABLE pinned (key text, scope text, FOREIGN KEY (key, scope) REFERENCES idempotency.key_store);
INSERT INTO pinned VALUES ('old1', '');
SQL
is($one->rows_or_error(purging_request()) . ' ' . $one->query($ROWS), '01000 2', 'a purge that fails only warns');
$one->query('DROP TABLE pinned');

sub nested
{
	my ($depth, $element, $count) = @_;
	return "(repeat('[', $depth) || repeat('$element,', $count) || '0' || repeat(']', $depth))::jsonb";
}

for my $depth (3, 16, 17)
{
	as_role($node, 'admin', 'DROP TABLE IF EXISTS request; CREATE TABLE request AS SELECT ' . nested($depth, 1, 500_000));
	my $db = connect_as($node, 'admin');
	my $pid = $db->query('SELECT pg_backend_pid()');
	my $peak = sub { (slurp_file("/proc/$pid/status") =~ /^VmHWM:\s*(\d+)/m)[0] / 1024 };
	my $before = $peak->();

	$db->query("SELECT idem_once('deep$depth', jsonb) FROM request");
	cmp_ok($peak->() - $before, '<', 100, "1 MB of numbers in $depth arrays takes less than 100 MB");
	$db->hang_up;
}

sub calls_for
{
	my ($request) = @_;
	return as_role($node, 'admin',
		"BEGIN; SELECT FROM idem_once('k', $request); SELECT sum(calls) FROM pg_stat_xact_user_functions; ROLLBACK");
}

cmp_ok(calls_for(nested(16, $_, 1000)), '<', 2 * calls_for(nested(1, $_, 1000)), "many $_ cost few more calls far down")
  for '[]', '[1]', '{"a":{}}';

# Each of three transactions reads before any of them writes, and their keys share a page.
my @clients = ($one, $two, connect_as($node, 'admin'));
my %requests = (
	small => [ "idem_begin('small%d')", "idem_finish('small%d', '1')" ],
	large => [ "idem_begin('large%d')", "idem_finish('large%d', to_jsonb(repeat('x', 2000)))" ],
	once => ["idem_once('once%d')"]);
start_with("SELECT store('live', 1)");
for my $kind (sort keys %requests)
{
	my @answers;

	$_->query('BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL idempotency.purge = off') for @clients;
	for my $call (@{ $requests{$kind} })
	{
		push @answers, $clients[$_]->rows_or_error(sprintf "SELECT FROM $call", $_) for keys @clients;
	}
	is($node->safe_psql('shop', "SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'"), 0, "$kind: serializable requests take no predicate lock");
	push @answers, $_->rows_or_error('COMMIT') for @clients;
	is(join('', @answers), '', "$kind: and all commit");
}
$clients[2]->hang_up;

# The holder has the key's lock, or has gone on in bulk. Only a lost timeout lets the loop end.
for my $earlier_keys (0, 40)
{
	$one->query("BEGIN; SELECT store('bulk', $earlier_keys), idem_begin('held')");
	$two->query("SET default_transaction_isolation = 'repeatable read'");
	my $loop = sprintf "SELECT count(idem_release('held')) FROM generate_series(1, %d)", $earlier_keys ? 300 : 10_000;
	my @ends;
	for my $timeout (11 .. 50)
	{
		push @ends, $two->rows_or_error("BEGIN; SET LOCAL statement_timeout = $timeout; $loop");
		$two->rows_or_error('ROLLBACK');
	}
	is(scalar(grep { $_ ne '57014' } @ends), 0, "no timeout is lost, after $earlier_keys earlier keys");
	$two->query('RESET ALL');
	$one->query('ROLLBACK');
}

# One session reads the table and the other the index, which has the rows in the opposite order.
start_with("SELECT idem_once(key, scope => 's') FROM unnest('{c,b,a}'::text[]) AS key");
my $blocker = connect_as($node, 'admin');
$blocker->query("BEGIN; SELECT FROM idempotency.key_store WHERE key = 'b' FOR UPDATE");
$one->ask("SET enable_indexscan = off; SET enable_bitmapscan = off; SELECT idem_redact('s')");
$two->ask("SET enable_seqscan = off; SET enable_bitmapscan = off; SELECT idem_redact('s')");
wait_for($node, 'SELECT count(*) = 2 FROM pg_locks WHERE NOT granted', 'two redactions of one scope are under way');
$blocker->query('COMMIT');
is(eval { $_->answer } // $@, 3, 'a redaction rewrites every key') for $one, $two;

$_->hang_up for $one, $two, $blocker;
done_testing();
