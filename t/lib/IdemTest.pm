# What the TAP tests share.
package IdemTest;

use strict;
use warnings;

use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(start_node install_edition require_old_releases portable_script listed_differences differs
  create_payments run_clients wait_for);

my $EDITION_UNDER_TEST = $ENV{IDEM_EDITION} // 'c';

# start_node(name, init => {options of init}, conf => 'lines of postgresql.conf', edition => ...)
# A running server with an edition in the database postgres: 'c', 'portable' or 'none', and by
# default the one under test.
sub start_node
{
	my ($name, %options) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

	$node->init(extra => [ '--encoding=UTF8', '--no-locale' ], %{ $options{init} // {} });
	$node->append_conf('postgresql.conf', "log_statement = none\n" . ($options{conf} // ''));
	$node->start;
	install_edition($node, 'postgres', $options{edition}) if ($options{edition} // '') ne 'none';
	return $node;
}

# install_edition(node, database, edition). The role idem_installer owns the portable edition.
sub install_edition
{
	my ($node, $database, $edition) = @_;

	$node->safe_psql($database, '\i sql/lib/install.sql',
		extra_params => [ '--set=edition=' . ($edition // $EDITION_UNDER_TEST) ]);
	return;
}

# Skips the test unless CREATE EXTENSION can install the earlier releases, as under ./run in a clone.
sub require_old_releases
{
	my ($folder) = run_command([ 'pg_config', '--sharedir' ]);

	plan skip_all => "the earlier releases come from git's history" unless -e "$folder/extension/idempotency--0.1.0.sql";
	return;
}

# What ./run portable prints, given these options.
sub portable_script
{
	my @options = @_;

	IPC::Run::run([ './run', 'portable', @options ], '>', \my $script) or die './run portable failed';
	return $script;
}

# The rows of the manual's table of differences, in lower case and with underscores.
sub listed_differences
{
	my ($section) = slurp_file('docs/portable.md') =~ /^## Differences from the C edition$(.*?)(?:^## |\z)/ms
	  or die 'the page lists no differences';
	my (undef, @points) = map { lc tr/ /_/r } $section =~ /^\| (.+?) \|/mg;

	return @points;
}

# Whether the edition under test differs from the C edition in one of those points.
# This is the only way for a shared test to tell the editions apart.
sub differs
{
	my ($point) = @_;

	die "the editions may not differ in: $point" unless grep { $_ eq $point } listed_differences();
	return $EDITION_UNDER_TEST eq 'portable';
}

# The table payments, the unguarded charge(request) and the guarded pay(key, request, wait).
# No constraint keeps a key from paying twice: that is the guard's job.
sub create_payments
{
	my ($node, $database) = @_;

	$node->safe_psql($database // 'postgres', <<'SQL');
CREATE TABLE payments (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key text, amount bigint);

CREATE FUNCTION charge(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    INSERT INTO payments (key, amount) VALUES (request->>'key', (request->>'amount')::bigint)
    RETURNING jsonb_build_object('payment_id', id)
$$;

CREATE FUNCTION pay(key text, request jsonb = '{"amount": 100}', wait interval = NULL)
RETURNS idem_result LANGUAGE plpgsql AS $$
DECLARE
    claim idem_result := idem_begin(key, request, wait => wait);
BEGIN
    IF claim.outcome <> 'new' THEN RETURN claim; END IF;
    RETURN idem_finish(key, charge(request || jsonb_build_object('key', key)),
                       response_status => 201);
END $$;
SQL
	return;
}

# run_clients(node, test name, [pgbench scripts], pgbench options...)
# Passes if no client met an error.
sub run_clients
{
	my ($node, $name, $scripts, @options) = @_;
	my $directory = PostgreSQL::Test::Utils::tempdir();
	my @files;

	for my $i (keys @$scripts)
	{
		append_to_file("$directory/$i.sql", $scripts->[$i]);
		push @files, "--file=$directory/$i.sql";
	}
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $node->command_like(
		[ 'pgbench', '--no-vacuum', @files, @options, 'postgres' ],
		qr/number of failed transactions: 0 /, $name);
}

# wait_for(node, query, test name, database): passes once the query returns true.
sub wait_for
{
	my ($node, $query, $name, $database) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return ok($node->poll_query_until($database // 'postgres', $query), $name);
}

1;
