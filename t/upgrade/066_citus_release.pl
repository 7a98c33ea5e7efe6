# An upgrade of a Citus cluster from the last release, while clients pay through every node.
use strict;
use warnings;

use CitusClients;
use CitusCluster;
use IdemTest qw(portable_script);
use PostgreSQL::Test::Utils;
use Test::More;

my $releases = $ENV{IDEM_RELEASES} or die 'this test runs under ./run upgrade';
my $old_release = $ENV{IDEM_OLD_RELEASE};
my ($version) = slurp_file('idempotency.control') =~ /^default_version = '(.*)'$/m;
my $cluster = CitusCluster->new;

# The answers of the coordinator and of each worker.
sub ask_every_node
{
	my ($role, $sql) = @_;
	my @answers;

	for my $node ($cluster->nodes)
	{
		my $db = CitusCluster::connect_to($node, $role);

		push @answers, $db->rows_or_error($sql);
		$db->hang_up;
	}
	return \@answers;
}

$cluster->as_keeper("\\i $releases/$old_release/portable.sql\nGRANT USAGE ON SCHEMA idempotency TO app");
$cluster->create_payments('text');
$cluster->as_superuser('CREATE ROLE stranger LOGIN');
$cluster->as_keeper(<<'SQL');
SELECT idempotency.distribute('payments');
CREATE VIEW open_keys AS SELECT * FROM idempotency.keys WHERE status <> 'completed';
SELECT idem_once('spent', '1', 'old'), idem_call('called', 'jsonb_strip_nulls', '{"a": 1}', 'old');
SQL
my $token = $cluster->as_keeper("SELECT token FROM idem_begin('leased', '2', 'old', lease => '1h')");

my $clients = CitusClients->start('upgrading', $cluster);
$clients->await_every_tenant;
$cluster->as_keeper(portable_script());
$clients->await_every_tenant;
$clients->stop_and_check($cluster->coordinator, @CitusClients::MOVE_ERRORS);

for (
	[ 'keeper', 'SELECT idempotency.portable_version()', $version, 'has the new version' ],
	[ 'app', "SELECT idem_once('spent', '1', 'old')", 'f', 'knows an old key' ],
	[ 'app', "SELECT idem_once('spent', '2', 'old')", 'ID001', 'refuses another request' ],
	[ 'app', qq(SELECT outcome FROM idem_call('called', 'jsonb_strip_nulls', '{"a": 1}', 'old')), 'replay', 'replays an old call' ],
	[ 'app', "SELECT outcome FROM idem_begin('leased', '2', 'old')", 'in_progress', 'keeps to an old lease' ],
	[ 'app', "SELECT idem_begin('open', scope => 'old')", 'ID004', 'refuses to commit an open claim' ],
	[ 'stranger', "SELECT idem_lookup('spent', 'old')", '42501', 'refuses a role without the grant' ])
{
	my ($role, $sql, $expected, $name) = @$_;

	is_deeply(ask_every_node($role, $sql), [ ($expected) x 3 ], "every node $name");
}
is($cluster->as_keeper("SELECT key FROM open_keys WHERE scope = 'old'"), 'leased', "the user's view works");
is($cluster->as_keeper("SELECT outcome FROM idem_finish('leased', '3', 'old', token => '$token')"),
	'new', 'an old token finishes its key');

# A function's text is its code, so a worker with an old one would go on in the old release.
my ($on_coordinator, @on_workers) = @{ ask_every_node('keeper', <<'SQL') };
SELECT md5(string_agg(pg_get_functiondef(oid), '' ORDER BY oid::regprocedure::text)) FROM pg_proc
WHERE pronamespace = 'idempotency'::regnamespace OR proname LIKE 'idem\_%'
SQL
is_deeply(\@on_workers, [ ($on_coordinator) x 2 ], 'the workers have the functions of the coordinator');

done_testing();
