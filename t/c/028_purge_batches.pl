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
CREATE TABLE deleted (key text, xid xid8 DEFAULT pg_current_xact_id());
CREATE FUNCTION wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.deleted VALUES (OLD.key);
    WHILE EXISTS (SELECT FROM public.gate WHERE key = OLD.key) LOOP
        PERFORM set_config('application_name', OLD.key, true), pg_sleep(0.01);
    END LOOP;
    RETURN NULL;
END $$;
CREATE TRIGGER gate AFTER DELETE ON idempotency.key_store FOR EACH ROW EXECUTE FUNCTION wait_at_gate();
INSERT INTO gate VALUES ('old-5'), ('old-15');
SQL
add_expired($node, 'postgres', 100);

# Waits until a worker, other than the given one, is held at the key. A batch also ends with its
# visit's time, so the test cannot know where the batch began.
sub worker_held_at
{
	my ($key, $former) = @_;
	my $held = "$WORKER AND application_name = '$key' AND pid <> " . ($former // 0);

	$node->poll_query_until('postgres', "SELECT EXISTS (SELECT FROM $held)") or die "no worker at $key";
	return query("SELECT pid FROM $held");
}

configure($node, 'idempotency.purge = on');
my $worker = worker_held_at('old-5');

is(query("SELECT idem_once('fresh'), idem_once('old-100'), (idem_lookup('old-5')).outcome"),
	't|t|absent', 'a batch holds up no new key, no expired key outside it and no lookup');

my $caller = IdemConnection->new($node->connstr('postgres'));
$caller->query("SET statement_timeout = '3min'");
$caller->ask("SELECT idem_once('old-5')");
wait_for($node, "SELECT count(*) = 1 FROM pg_stat_activity WHERE pg_blocking_pids(pid) = '{$worker}'",
	'a caller waits to reuse a key of the batch');
query("DELETE FROM gate WHERE key = 'old-5'");
is($caller->answer, 't', 'but not for the next batch');
$caller->hang_up;

$worker = worker_held_at('old-15');
my $launcher = launcher_pid($node);
query("SELECT pg_terminate_backend($worker)");
$worker = worker_held_at('old-15', $worker);
is(query("SELECT purged - (SELECT count(*) FROM deleted WHERE key <> 'old-100') FROM idem_stats()"),
	0, 'the batch of a terminated worker is redone, and not counted');
is(launcher_pid($node), $launcher, 'the same launcher has sent another');

query("SELECT pg_terminate_backend($launcher)");
wait_for($node, "SELECT count(*) = 0 FROM pg_stat_activity WHERE pid IN ($launcher, $worker)",
	'a terminated launcher takes its worker with it');

query('DELETE FROM gate; SELECT idem_stats()');
wait_until_purged($node, 'postgres', 'the next call has the rest purged');
is(stored_keys($node, 'postgres'), 3, 'the keys that were used meanwhile stay');
is(query('SELECT count(*) FROM deleted GROUP BY xid ORDER BY 1 DESC LIMIT 1'), 10, 'a batch is purge_batch_size keys');

done_testing();
