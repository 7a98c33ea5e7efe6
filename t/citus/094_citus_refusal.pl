# The C edition refuses the set-ups of Citus in which it would pay twice.
use strict;
use warnings;

use CitusCluster;
use Test::More;

CitusCluster::require_citus();

my $TOKEN = "token => '00000000-0000-4000-8000-000000000000'";
my @CALLS = (
	"idem_begin('k', lease => '1h')", "idem_finish('k', $TOKEN)",
	"idem_checkpoint('k', $TOKEN)", "idem_release('k', $TOKEN)",
	"idem_once('k')", "idem_call('k', 'jsonb_strip_nulls')",
	"idem_lookup('k')", "idem_recover('k')",
	"idem_redact('')", "idem_holder('k')",
	'idem_purge()');

# The connection has used the extension before the set-up changed.
sub refuses
{
	my ($node, $connection, $name) = @_;
	my (undef, undef, $error) = $node->psql('postgres', "SELECT idem_once('k')");

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	like($error, qr/HINT: .*portable edition/, "$name: a new connection is pointed to the portable edition");
	is_deeply(
		{ map { $_ => $connection->rows_or_error("SELECT $_") } @CALLS },
		{ map { $_ => '0A000' } @CALLS },
		"$name: an open connection is refused every call");
	return;
}

sub works
{
	my ($connection, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($connection->rows_or_error("SELECT idem_once('$name'), idem_once('$name')"), 't|f', $name);
}

my $cluster = CitusCluster->alone;
my $coordinator = $cluster->coordinator;
my $db = CitusCluster::connect_to($coordinator, $ENV{USER});

$db->query('SET idempotency.citus_warning = off');
$cluster->as_superuser('CREATE EXTENSION idempotency');
works($db, 'a server without Citus works');
$cluster->join_workers;
works($db, 'a coordinator with a local key table works');

# Citus has copied the extension to the workers, each with a key table of its own.
$cluster->create_payments('text');
is($db->rows_or_error("SELECT pay('1', 'delegated')"), '0A000', 'a function that is delegated to a worker is refused');
is($db->query('SELECT count(*) FROM payments'), 0, 'and pays nothing');

my $late = CitusCluster::start_server('late_worker');
my $on_late = CitusCluster::connect_to($late, $ENV{USER});

$late->safe_psql('postgres', 'CREATE EXTENSION idempotency');
works($on_late, 'a server that is no worker yet works');
$late->safe_psql('postgres', 'CREATE EXTENSION citus');
$cluster->as_superuser('SELECT citus_add_node(' . CitusCluster::address($late) . ')');
refuses($late, $on_late, 'a server that became a worker');
$on_late->hang_up;

for my $manage (
	"create_distributed_table('idempotency.key_store', 'scope')",
	"create_reference_table('idempotency.key_store')")
{
	my ($name) = $manage =~ /^(\w+)/;

	works($db, "a new key table works before $name");
	$cluster->as_superuser("SELECT $manage");
	refuses($coordinator, $db, $name);
	$cluster->as_superuser('DROP EXTENSION idempotency CASCADE; CREATE EXTENSION idempotency');
}

# A claim writes nothing, so the table can be distributed between a begin and its finish.
my $distributor = CitusCluster::connect_to($coordinator, $ENV{USER});

$db->query('BEGIN');
is($db->query("SELECT outcome FROM idem_begin('straddling')"), 'new', 'a key is claimed');
$distributor->ask("SELECT create_distributed_table('idempotency.key_store', 'scope')");
$coordinator->poll_query_until('postgres', <<'SQL') or die 'the distribution neither ended nor waited';
SELECT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = 'idempotency.key_store'::regclass)
    OR EXISTS (SELECT FROM pg_locks WHERE relation = 'idempotency.key_store'::regclass AND NOT granted)
SQL
my $finish = $db->rows_or_error("SELECT outcome FROM idem_finish('straddling')");

$db->query('COMMIT');
$distributor->answer;
my $stored = $db->query("SELECT count(*) FROM idempotency.key_store WHERE key = 'straddling'");

like("$finish $stored", qr/^(0A000 0|new 1)$/, 'its finish is refused, or else reaches the shards');

$_->hang_up for $db, $distributor;
done_testing();
