# What the tests of the background purge share.
package PurgeTest;

use strict;
use warnings;

use Exporter 'import';
use IdemTest qw(wait_for);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(
  $LAUNCHER $WORKER add_database add_expired stored_keys wait_until_purged
  wait_for_rounds launcher_pid configure log_since
);

# For use after FROM.
our $LAUNCHER = "pg_stat_activity WHERE backend_type = 'idempotency launcher'";
our $WORKER = "pg_stat_activity WHERE backend_type = 'idempotency purge worker'";

# add_database(node, name, settings...): a database with the extension.
sub add_database
{
	my ($node, $database, @settings) = @_;

	$node->safe_psql('postgres',
		join ';', "CREATE DATABASE $database", map { "ALTER DATABASE $database SET $_" } @settings);
	$node->safe_psql($database, 'CREATE EXTENSION idempotency');
	return;
}

# add_expired(node, database, count): the keys old-1, old-2 and so on, which expire in that order.
sub add_expired
{
	my ($node, $database, $count) = @_;

	$node->safe_psql($database, <<"SQL");
SELECT count(idem_once('old-' || n, ttl => '1 microsecond')) FROM generate_series(1, $count) n
SQL
	return;
}

# This and wait_until_purged call none of our functions, so they start no launcher.
sub stored_keys
{
	my ($node, $database) = @_;

	return $node->safe_psql($database, 'SELECT count(*) FROM idempotency.key_store');
}

sub wait_until_purged
{
	my ($node, $database, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return wait_for($node,
		'SELECT NOT EXISTS (SELECT FROM idempotency.key_store WHERE expires_at < now())',
		$name, $database);
}

# Returns once every database has had its turn, going by the purges of the database postgres.
sub wait_for_rounds
{
	my ($node) = @_;

	for (1 .. 3)
	{
		my $now = $node->safe_psql('postgres', 'SELECT now()');

		$node->poll_query_until('postgres', "SELECT last_purge_at > '$now' FROM idem_stats()")
		  or die 'the purge has stopped';
	}
	return;
}

# Waits until there is one launcher, other than the given one.
sub launcher_pid
{
	my ($node, $former) = @_;
	my $launchers = "$LAUNCHER AND pid <> " . ($former // 0);

	$node->poll_query_until('postgres', "SELECT count(*) = 1 FROM $launchers") or die 'no launcher';
	return $node->safe_psql('postgres', "SELECT pid FROM $launchers");
}

# configure(node, lines of postgresql.conf...)
sub configure
{
	my ($node, @lines) = @_;

	$node->append_conf('postgresql.conf', join "\n", @lines);
	$node->reload;
	return;
}

sub log_since
{
	my ($node, $offset) = @_;

	return slurp_file($node->logfile, $offset);
}

1;
