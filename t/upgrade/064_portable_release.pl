# An upgrade of the portable edition from an earlier release, under load and with no superuser.
use strict;
use warnings;

use IdemClients;
use IdemTest qw(create_payments wait_for);
use PortableTest qw(start_host create_hosted_database include_script as_role error_of connect_as store_keys check_keys);
use PostgreSQL::Test::Utils;
use Test::More;

my $releases = $ENV{IDEM_RELEASES} or die 'this test runs under ./run upgrade';
my $old_release = $ENV{IDEM_OLD_RELEASE};
my $OLD_SCRIPT = "\\i $releases/$old_release/portable.sql\n";
my $NEW_SCRIPT = include_script();
my $VERSION = 'SELECT idempotency.portable_version()';

my $node = start_host('host');

my $GRANTS = <<'SQL';
GRANT USAGE ON SCHEMA idempotency TO app;
GRANT SELECT ON idempotency.keys TO app;
GRANT EXECUTE ON FUNCTION idem_purge TO app;
SQL

my $DEPENDENTS = <<'SQL';
CREATE VIEW receipts AS SELECT found.* FROM idem_lookup('paid', '고객') AS found;
CREATE VIEW open_keys AS SELECT * FROM idempotency.keys WHERE status <> 'completed';
CREATE VIEW counters AS SELECT * FROM idem_stats();
CREATE TABLE key_archive (LIKE idempotency.keys);
CREATE TABLE result_archive OF idem_result;
CREATE FUNCTION bound_call(key text) RETURNS text RETURN (idem_call(key, 'public.echo', '1')).outcome;
CREATE INDEX own_index ON idempotency.key_store (scope);
SQL

# A schema dump has every object's definition, owner, comment and grants, in the order of their names.
sub schema_after
{
	my ($database, @commands) = @_;

	create_hosted_database($node, $database);
	as_role($node, 'admin', join("\n", @commands), $database);

	my ($dump, $errors) = run_command([ 'pg_dump', '--schema-only', $node->connstr($database) ]);

	die $errors if $errors || $dump !~ /CREATE TABLE idempotency\.key_store/;
	return [ grep { !/^\\(un)?restrict / } split /\n/, $dump ];
}

# For each case, what comes before the install and what comes after it.
my %CASES = (
	plain => [ '', '' ],
	other_schema => [ 'CREATE SCHEMA "Other Place"; SET search_path = "Other Place";', '' ],
	own_schema => [ 'CREATE SCHEMA idempotency; SET search_path = idempotency;', '' ],
	no_default_for_public => [ 'ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC;', '' ],
	grants_and_dependents => [ '', $GRANTS . $DEPENDENTS ]);

for my $case (sort keys %CASES)
{
	my ($before, $after) = @{ $CASES{$case} };

	is_deeply(
		schema_after("upgraded_$case", $before, $OLD_SCRIPT, $after, $NEW_SCRIPT),
		schema_after("fresh_$case", $before, $NEW_SCRIPT, $after),
		"$case: an upgrade ends as a fresh install does");
}

as_role($node, 'admin', $OLD_SCRIPT . $GRANTS . $DEPENDENTS);
is(as_role($node, 'admin', $VERSION), $old_release, 'the old release is installed');
my $token = store_keys($node, 'shop');

# This transaction begins its key with the old functions, and finishes it with the new ones.
my $straddling = connect_as($node, 'app');
$straddling->query(q(BEGIN; SELECT idem_begin('straddling', '1')));

# A session goes on in the old functions that it has cached, and finds out midway that they are gone.
# These are the two halves of a transaction. Its key is one that purges.
my @duties = split /\n/, as_role($node, 'admin',
	"SELECT 'duty' || n FROM generate_series(1, 1000) AS n WHERE idempotency.has_purge_duty('duty' || n, '')");
my %HALVES = (
	finished => [ "SELECT idem_begin('KEY'), idem_finish('KEY')", 'SELECT' ],
	once => [ "SELECT idem_once('KEY')", 'SELECT' ],
	constraints => [ "SELECT idem_begin('KEY')", "SET CONSTRAINTS ALL IMMEDIATE; SELECT idem_finish('KEY')" ],
	second_key => [ "SELECT idem_begin('KEY')", "SELECT idem_once('after-KEY', ttl => '1h'), idem_finish('KEY')" ]);
my %open;

# Only the functions of the last release are left for them.
for my $kind ($old_release eq '0.2.0' ? () : sort keys %HALVES)
{
	my ($first, $second) = @{ $HALVES{$kind} };

	for my $earlier (0, 7)
	{
		my $session = connect_as($node, 'app');
		my $key = shift @duties;

		$session->query("BEGIN; $first; $second; COMMIT" =~ s/KEY/$key-$_/gr) for 1 .. $earlier;
		$session->query("BEGIN; $first" =~ s/KEY/$key/gr);
		$open{"$kind, after $earlier requests"} = [ $session, "$second; COMMIT" =~ s/KEY/$key/gr ];
	}
}

as_role($node, 'admin', "SET lock_timeout = '1min';\n$NEW_SCRIPT");
isnt(as_role($node, 'admin', $VERSION), $old_release, 'the upgrade does not wait for an open claim');
is(as_role($node, 'app', q(SELECT outcome FROM idem_begin('straddling', '1'))), 'in_progress', 'which still holds');
$straddling->query(q(SELECT idem_finish('straddling', '2'); COMMIT));
is(as_role($node, 'app', q(SELECT response FROM idem_begin('straddling', '1'))), '2', 'and can be finished');
$straddling->hang_up;

for my $name (sort keys %open)
{
	my ($session, $rest) = @{ $open{$name} };

	is(eval { $session->query($rest); '' } // $@, '', "a transaction that was open commits: $name");
	$session->hang_up;
}

check_keys($node, 'shop', $token, 'after the upgrade');
is(as_role($node, 'admin', <<'SQL'), "completed\nabandoned,leased\nnew|replay", "users' objects work");
INSERT INTO key_archive SELECT * FROM idempotency.keys;
INSERT INTO result_archive SELECT * FROM idem_lookup('paid', '고객');
SELECT outcome FROM receipts, counters;
SELECT string_agg(key, ',' ORDER BY key) FROM open_keys;
SELECT bound_call('bound'), bound_call('bound');
SQL

is(as_role($node, 'app', "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT outcome FROM idem_call('strict', 'echo', '1'); COMMIT"),
	'new', 'the old functions that are left make no call ambiguous');
wait_for($node, "SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = 'shop'", 'the sessions have ended');
as_role($node, 'admin', $NEW_SCRIPT);
my $FUNCTIONS = "SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace ORDER BY 1";
is(as_role($node, 'admin', $FUNCTIONS), as_role($node, 'admin', $FUNCTIONS, 'fresh_plain'),
	'a run with nobody connected drops the functions that were left for them');

like(error_of($node, 'admin', $OLD_SCRIPT), qr/55000: .* the older version/, 'the old script refuses to go back');

$node->safe_psql('postgres', 'ALTER DATABASE postgres OWNER TO admin');
as_role($node, 'admin', $OLD_SCRIPT, 'postgres');
create_payments($node);

my $clients = IdemClients->start('upgrading', $node->connstr('postgres'));
$clients->await(new => 100);
as_role($node, 'admin', $NEW_SCRIPT, 'postgres');
$clients->await(new => 100);
$clients->stop_and_check($node);

done_testing();
