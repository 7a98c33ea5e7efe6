# The worker is held in the middle of a batch, to see whom it holds up and what its death undoes.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node wait_for);
use PurgeTest qw($WORKER add_expired stored_keys wait_until_purged launcher_pid configure);
use Test::More;

my $node = start_node('batches', conf => <<'CONF');
idempotency.purge = off
idempotency.purge_interval = 50ms
idempotency.purge_batch_size = 10
CONF

sub query { return $node->safe_psql('postgres', shift); }

# A lock would not do as the gate: the worker gives up on those.
query(<<'SQL');
CREATE TABLE gate (key text);
CREATE FUNCTION wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WHILE EXISTS (SELECT FROM public.gate WHERE key = OLD.key) LOOP
        PERFORM pg_sleep(0.01);
    END LOOP;
    RETURN NULL;
END $$;
CREATE TRIGGER gate AFTER DELETE ON idempotency.key_store FOR EACH ROW EXECUTE FUNCTION wait_at_gate();
INSERT INTO gate VALUES ('old-5'), ('old-15');
SQL
add_expired($node, 'postgres', 40);

# Waits until a worker, other than the given one, is at the gate with that many keys still stored.
sub held_worker
{
	my ($stored, $former) = @_;
	my $held = "$WORKER AND wait_event = 'PgSleep' AND pid <> " . ($former // 0);

	$node->poll_query_until('postgres',
		"SELECT EXISTS (SELECT FROM $held) AND count(*) = $stored FROM idempotency.key_store")
	  or die "no worker at the gate with $stored keys stored";
	return query("SELECT pid FROM $WORKER");
}

configure($node, 'idempotency.purge = on');
my $worker = held_worker(40);

is(query("SELECT idem_once('fresh'), idem_once('old-40'), (idem_lookup('old-1')).outcome"),
	't|t|absent', 'a batch holds up no new key, no expired key outside it and no lookup');

my $caller = IdemConnection->new($node->connstr('postgres'));
$caller->query("SET statement_timeout = '3min'");
$caller->ask("SELECT idem_once('old-1')");
wait_for($node, "SELECT count(*) = 1 FROM pg_stat_activity WHERE pg_blocking_pids(pid) = '{$worker}'",
	'a caller waits to reuse a key of the batch');
query("DELETE FROM gate WHERE key = 'old-5'");
is($caller->answer, 't', 'but not for the next batch');
$caller->hang_up;

$worker = held_worker(32);
is(query('SELECT purged FROM idem_stats()'), 10, 'a batch is purge_batch_size keys');

my $launcher = launcher_pid($node);
query("SELECT pg_terminate_backend($worker)");
$worker = held_worker(32, $worker);
is(query('SELECT purged FROM idem_stats()'), 10, 'the batch of a terminated worker is neither kept nor counted');
is(launcher_pid($node), $launcher, 'the same launcher has sent another');

query("SELECT pg_terminate_backend($launcher)");
wait_for($node, "SELECT count(*) = 0 FROM pg_stat_activity WHERE pid IN ($launcher, $worker)",
	'a terminated launcher takes its worker with it');

query('DELETE FROM gate; SELECT idem_stats()');
wait_until_purged($node, 'postgres', 'the next call has the rest purged');
is(stored_keys($node, 'postgres'), 3, 'the keys that were used meanwhile stay');

done_testing();
