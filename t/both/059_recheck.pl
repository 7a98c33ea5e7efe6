# After waiting for a row, a statement checks its condition again. A key in that condition is refused,
# and is never spent without its work.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node);
use Test::More;

my $node = start_node('recheck');
my ($holder, $caller) = map { IdemConnection->new($node->connstr('postgres')) } 1, 2;
my $DEPOSIT = 'UPDATE accounts SET balance = balance + 100';
my $FRESH = "WITH fresh AS MATERIALIZED (SELECT n FROM generate_series(1, 2) AS n WHERE idem_once('k'))";

$caller->query('CREATE TABLE accounts (id integer, balance bigint)');
my $pid = $caller->query('SELECT pg_backend_pid()');

# Runs the statement while another transaction has the row. Returns its error, the balance and the keys.
sub contend
{
	my ($statement) = @_;

	$caller->query('DEALLOCATE ALL; DELETE FROM idempotency.keys; TRUNCATE accounts; INSERT INTO accounts VALUES (1, 0)');
	$holder->query('BEGIN; UPDATE accounts SET balance = balance + 1');
	$caller->ask("$statement; SELECT 'done'");

	# The C edition has refused it before any wait.
	$node->poll_query_until('postgres', <<"SQL") or die 'the statement neither waited nor ended';
SELECT wait_event_type = 'Lock' OR state = 'idle' AND query ~ 'done' FROM pg_stat_activity WHERE pid = $pid
SQL
	$holder->query('COMMIT');
	my $error = eval { $caller->answer; 'no error' } // $@ =~ s/\n//r;

	return "$error " . $caller->query('SELECT balance, (SELECT count(*) FROM idempotency.keys) FROM accounts');
}

is(contend($_), '0A000 1|0', "refused: $_")
  for "$DEPOSIT WHERE id = 1 AND idem_once('k')",
  "/* it's ( */ $DEPOSIT WHERE (public.\"idem_try\" ('k', to_jsonb(balance)) = 'new') RETURNING 1",
  "UPDATE accounts SET balance = balance + CASE WHEN idem_once('k') THEN 100 ELSE 0 END",
  "WITH gone AS (DELETE FROM accounts WHERE idem_once('k') RETURNING id) TABLE gone",
  "MERGE INTO accounts USING (SELECT) AS s ON idem_once('k') WHEN MATCHED THEN UPDATE SET balance = 100",
  "SELECT FROM accounts WHERE idem_once('k') FOR NO KEY UPDATE",
  "PREPARE deposit AS $DEPOSIT WHERE idem_once('k'); EXECUTE deposit",
  "DO \$\$ BEGIN $DEPOSIT WHERE idem_once('k'); END \$\$";

# Each of these asks for the key twice.
is(contend($_), 'no error 101|1', "allowed: $_")
  for "$FRESH $DEPOSIT FROM fresh",
  "$FRESH $DEPOSIT WHERE id IN (TABLE fresh) AND 'idem_once(' <> '' -- idem_once()\n",
  "SELECT idem_once('k') \\; $DEPOSIT FROM idem_once('k') AS is_new WHERE NOT is_new",
  "$DEPOSIT RETURNING idem_once('k'), (SELECT idem_once('k'))",
  "DO \$\$ BEGIN FOR n IN 1 .. 2 LOOP IF idem_once('k') THEN $DEPOSIT; END IF; END LOOP; END \$\$",
  "SELECT idem_once('k'), idem_once('k') \\; $DEPOSIT";

$_->hang_up for $holder, $caller;
done_testing();
