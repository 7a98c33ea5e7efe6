# How a colocated request commits on a Citus cluster, and what a crash of a node leaves of it.
use strict;
use warnings;

use CitusClients;
use CitusCluster;
use List::Util qw(first);
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = CitusCluster->with_payments('text');
my $coordinator = $cluster->coordinator;
my $home = $cluster->worker_of('t');
my $away = $cluster->other_worker($home);

$_->safe_psql('postgres', "SET citus.enable_ddl_propagation = off; ALTER ROLE app SET log_statement = 'all'")
  for $cluster->workers;

# The workers that the statements reach, and those on which they prepare a transaction.
sub footprint
{
	my ($sql) = @_;
	my %worker = (home => $home, away => $away);
	my %offset = map { $_ => -s $worker{$_}->logfile } keys %worker;
	my $db = CitusCluster::connect_to($coordinator);
	my @seen;

	$db->query($sql);
	$db->hang_up;
	for my $name (sort keys %worker)
	{
		my $log = slurp_file($worker{$name}->logfile, $offset{$name});

		push @seen, "$name touched" if $log =~ /LOG:  (statement|execute)/;
		push @seen, "$name prepared" if $log =~ /PREPARE TRANSACTION/;
	}
	return join ', ', @seen;
}

sub in_a_transaction
{
	my ($key, $work) = @_;
	return "BEGIN; SELECT idem_begin('$key', scope => 't'); $work; SELECT idem_finish('$key', scope => 't'); COMMIT";
}

# Enough keys that some of them purge as they commit.
is(footprint(join ';', map { "SELECT pay('t', 'delegated $_')" } 1 .. 200),
	'home touched', 'a delegated request touches one worker, and commits in one phase');
is(footprint(in_a_transaction('colocated', q(SELECT charge('{"tenant": "t"}')))),
	'home touched', 'so does a transaction through the coordinator');

my $stranger = first { $cluster->worker_of($_) == $away } @CitusClients::TENANTS;
is(footprint(in_a_transaction('elsewhere', qq(SELECT charge('{"tenant": "$stranger"}')))),
	'away touched, away prepared, home touched, home prepared', 'work on another worker takes two phases');

$cluster->as_keeper('CREATE TABLE ledger (id integer); GRANT SELECT, INSERT ON ledger TO app');
is(footprint("BEGIN; SELECT idem_once('local', scope => 't'); INSERT INTO ledger VALUES (1); COMMIT"),
	'home touched, home prepared', 'so does work in a table that only the coordinator has');

# Citus 14.0 keeps a plan for each execution of a prepared statement on a local shard.
my $backend = CitusCluster::connect_to($home, $ENV{USER});
my @memory = map {
	$backend->query("SELECT count(idem_call('$_ ' || n, 'jsonb_strip_nulls', scope => 't')) FROM generate_series(1, 500) n");
	$backend->query('SELECT sum(total_bytes) FROM pg_backend_memory_contexts');
} 1, 2;
cmp_ok($memory[1] - $memory[0], '<', 2e6, "500 more requests leave the memory of a worker's backend as it was");
$backend->hang_up;

# PostgreSQL finds this conflict after Citus would have committed on a single worker.
my ($doomed, $rival) = map { CitusCluster::connect_to($coordinator) } 1, 2;
$_->query('BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM ledger') for $doomed, $rival;
$doomed->query("SELECT idem_once('doomed', scope => 't')");
$_->query('INSERT INTO ledger VALUES (2)') for $doomed, $rival;
$rival->query('COMMIT');
is($doomed->rows_or_error('COMMIT'), '40001', 'the coordinator fails at the last moment of a commit');
is($rival->query("SELECT outcome FROM idem_lookup('doomed', 't')"), 'absent', 'and the key goes with the work');
$_->hang_up for $doomed, $rival;

$cluster->as_keeper(<<'SQL');
CREATE FUNCTION once_there(tenant text) RETURNS boolean LANGUAGE plpgsql
AS $$BEGIN RETURN idem_once('forced', scope => tenant); END$$;
SELECT create_distributed_function('once_there(text)', 'tenant', 'payments', force_delegation => true);
SELECT citus_add_local_table_to_metadata('ledger');
SQL
is(footprint("BEGIN; SELECT once_there('t'); INSERT INTO ledger VALUES (3); COMMIT"),
	'home touched, home prepared', "forced delegation takes two phases if Citus manages the coordinator's table");

# In autocommit, Citus would let the call in each of these statements commit by itself.
$cluster->as_keeper(<<'SQL');
CREATE TABLE events (key text);
CREATE FUNCTION book() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF idem_once(NEW.key, scope => 't') THEN RAISE division_by_zero; END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER book AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION book();
GRANT INSERT ON events TO app;
SQL
my $db = CitusCluster::connect_to($coordinator);
my %failing = (
	trigger => "INSERT INTO events VALUES ('trigger')",
	value => "INSERT INTO payments VALUES ('t', NULL, idem_once('value', scope => 't'))",
	setting => "SET citus.function_opens_transaction_block = off; SELECT 0 / (1 - idem_once('setting', scope => 't')::integer)");
for my $key (sort keys %failing)
{
	like($db->rows_or_error($failing{$key}), qr/^(22012|23502)$/, "$key: a statement fails after its call");
	is($db->query("RESET ALL; SELECT outcome FROM idem_lookup('$key', 't')"), 'absent', "$key: and spends no key");
}
$db->hang_up;

for my $victim ($home, $coordinator)
{
	my $clients = CitusClients->start('crash_of_' . $victim->name, $cluster);

	for (1, 2)
	{
		$clients->await_every_tenant;
		$victim->stop('immediate');
		$victim->start;
	}
	$clients->await_every_tenant;
	$clients->stop_and_check($coordinator, @CitusClients::CRASH_ERRORS);
}

done_testing();
