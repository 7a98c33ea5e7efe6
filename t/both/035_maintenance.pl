# The key table is rewritten and its indexes change, under clients that keep retrying.
use strict;
use warnings;

use IdemClients;
use IdemConnection;
use IdemSample;
use IdemTest qw(start_node differs create_payments);
use Test::More;

my $node = start_node('maintenance');
my $connstr = $node->connstr('postgres');
my $operator = IdemConnection->new($connstr);
my $table = 'idempotency.key_store';
create_payments($node);

my $has_amcheck = $operator->query("SELECT count(*) FROM pg_available_extensions WHERE name = 'amcheck'");
$operator->query('CREATE EXTENSION amcheck') if $has_amcheck;

# A rewrite builds every index anew, so each command is checked before the next one hides its harm.
sub check_structure
{
	my ($name) = @_;

  SKIP:
	{
		skip 'amcheck is not installed', 1 unless $has_amcheck;
		is($node->safe_psql('postgres', <<"SQL"), "t\n0", "$name: amcheck finds the indexes and the table sound");
SELECT count(bt_index_parent_check(indexrelid, heapallindexed => true, rootdescend => true)) >= 2
FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
WHERE indrelid = '$table'::regclass AND amname = 'btree';
SELECT count(*) FROM verify_heapam('$table', check_toast => true);
SQL
	}
	return;
}

# A transaction that reads a table and then writes it can deadlock with a plain REINDEX.
my @deadlock = differs('locks') ? '40P01' : ();
$operator->query("SET deadlock_timeout = '10ms'");

sub run_command
{
	my ($command) = @_;
	my $error = $operator->rows_or_error($command);

	$error = $operator->rows_or_error($command) while $command eq "REINDEX TABLE $table" && grep { $error eq $_ } @deadlock;
	return $error;
}

my $sample = IdemSample->store($connstr);
my $clients = IdemClients->start('maintenance', $connstr);

for my $command (
	"CREATE INDEX CONCURRENTLY by_scope ON $table (scope, created_at DESC) INCLUDE (attempt)",
	"CREATE UNIQUE INDEX CONCURRENTLY by_payment ON $table ((response->>'payment_id')) WHERE response IS NOT NULL",
	"CREATE INDEX CONCURRENTLY by_lease ON $table (lease_expires_at) WHERE lease_expires_at IS NOT NULL",
	"CREATE INDEX by_response ON $table USING gin (response)",
	"CREATE INDEX by_attempt ON $table USING brin (attempt)",
	"REINDEX TABLE CONCURRENTLY $table",
	"REINDEX INDEX CONCURRENTLY ${table}_pkey",
	"VACUUM FULL $table",
	"CLUSTER $table USING key_store_expiry",
	"REINDEX TABLE $table",
	"VACUUM (FREEZE, ANALYZE) $table",
	'DROP INDEX CONCURRENTLY idempotency.by_scope')
{
	$clients->await(new => 10);
	is(run_command($command), '', $command);
	$clients->await(new => 10);
	check_structure($command =~ s/ ON .*//r);
}
$clients->stop_and_check($node, @deadlock);

# amcheck knows B-trees alone. The planner would prefer by_payment.
$operator->query('DROP INDEX idempotency.by_payment');
for ([ by_response => "response ? 'payment_id'" ], [ by_attempt => 'attempt >= 2' ])
{
	my ($index, $condition) = @$_;
	my $count = "SELECT count(*) FROM $table WHERE $condition";
	my $stored = $operator->query("$count OR random() < 0");

	like($node->safe_psql('postgres', "SET enable_seqscan = off; EXPLAIN $count; $count"),
		qr/Index Scan on $index .*\n$stored\z/s, "the index $index finds every row");
}

$sample->check($connstr, 'after the maintenance');

$operator->hang_up;
done_testing();
