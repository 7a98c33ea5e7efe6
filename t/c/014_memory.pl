# A million calls, over many transactions and down every path, do not grow a backend.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $CALLS_A_ROUND = 16;
my $ROUNDS = 1_000_000 / $CALLS_A_ROUND;

my $node = start_node('memory', conf => "jit = off\nsynchronous_commit = off\nshared_buffers = 64MB");
my ($client, $rival) = map { IdemConnection->new($node->connstr('postgres')) } 1 .. 2;

$client->query(<<'SQL');
CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1;
CREATE PROCEDURE twice(INOUT n integer, OUT m integer) LANGUAGE sql AS 'SELECT n, 2 * n';
CREATE TABLE numbers (n integer);

CREATE PROCEDURE rounds(first integer, last integer) LANGUAGE plpgsql AS $$
DECLARE
    key text;
    token uuid;
BEGIN
    FOR n IN first .. last LOOP
        key := n;
        ASSERT (idem_begin(key, to_jsonb(n))).outcome = 'new';
        ASSERT idem_release(key);
        token := (idem_begin(key, to_jsonb(n), lease => '1h')).token;
        COMMIT;

        ASSERT (idem_begin(key, to_jsonb(n))).outcome = 'in_progress';
        ASSERT idem_checkpoint(key, '1', token => token) > now();
        ASSERT idem_release(key, token => token);
        ASSERT (idem_lookup(key)).outcome = 'abandoned';
        BEGIN
            ASSERT (idem_begin(key, to_jsonb(n))).attempt = 2;
            PERFORM idem_begin(key, to_jsonb(n));
            ASSERT false;
        EXCEPTION WHEN SQLSTATE 'ID005' THEN
        END;
        ASSERT (idem_call(key, 'echo', to_jsonb(n))).outcome = 'new';
        ASSERT (idem_begin(key, to_jsonb(n))).response = to_jsonb(n);
        ASSERT idem_once(key, scope => 'brief', ttl => '1us');
        ASSERT (idem_begin(key, scope => 'brief', ttl => '1us')).outcome = 'new';
        ASSERT (idem_finish(key, scope => 'brief')).outcome = 'new';
        ASSERT (idem_begin('held')).outcome = 'in_progress';
        ASSERT (idem_stats()).new > 0;
        IF n % 10 = 0 THEN
            ASSERT (idem_call(key, 'twice', '{"n": 1}', 'call')).outcome = 'new';
            ASSERT (idem_insert(key, 'numbers', '[{"n": 1}, {}]', 'insert')).outcome = 'new';
        END IF;
        IF n % 100 = 0 THEN
            ASSERT (idem_begin('held', wait => '1ms')).outcome = 'in_progress';
            PERFORM idem_purge();
        END IF;
        COMMIT;
    END LOOP;
END $$
SQL
$rival->query("BEGIN; SELECT idem_begin('held')");

my $pid = $client->query('SELECT pg_backend_pid()');

# In bytes. The kernel's count includes what libraries take from malloc().
sub memory
{
	my %used = (contexts => $client->query('SELECT sum(used_bytes) FROM pg_backend_memory_contexts'));

	$used{process} = 1024 * (slurp_file("/proc/$pid/status") =~ /^RssAnon:\s*(\d+) kB/m)[0] if $^O eq 'linux';
	return \%used;
}

$client->query('CALL rounds(-2000, 0)');
memory();
my $before = memory();
$client->query("CALL rounds(1, $ROUNDS)");
my $after = memory();

# The smallest chunk takes 16 bytes, so one that is lost in each round shows.
for my $kind (sort keys %$before)
{
	my $growth = $after->{$kind} - $before->{$kind};

	cmp_ok($growth, '<', 8 * $ROUNDS, "memory of the $kind stays flat (it grew by $growth bytes)");
}

# A waiter reads its key's row again and again, and a key this long is stored compressed.
sub memory_after_waiting
{
	my ($length) = @_;
	my $key = "repeat('k', $length), scope => repeat('s', $length)";

	$client->query("SELECT idem_begin($key, lease => '1h')");
	return $client->query(<<"SQL");
SELECT CASE (idem_begin($key, wait => '1s')).outcome WHEN 'in_progress' THEN
    (SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name = 'ExprContext') END
SQL
}
cmp_ok(memory_after_waiting(1024) - memory_after_waiting(1), '<', 20_000, 'a wait for a lease does not grow');

$_->hang_up for $client, $rival;
done_testing();
