# pg_repack copies the key table while keys are written, and swaps the copy in under the clients.
use strict;
use warnings;

use IdemClients;
use IdemConnection;
use IdemSample;
use IdemTest qw(start_node create_payments);
use IPC::Run;
use PostgreSQL::Test::Utils;
use PurgeTest qw(add_expired configure wait_until_purged);
use Test::More;

my $node = start_node('repack', conf => "idempotency.purge = off\nidempotency.purge_interval = 50ms");
my $connstr = $node->connstr('postgres');
my $table = 'idempotency.key_store';

sub query { return $node->safe_psql('postgres', shift); }

plan skip_all => 'pg_repack is not installed for this server'
  unless query("SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_repack'");

query('CREATE EXTENSION pg_repack; CREATE EXTENSION amcheck');
create_payments($node);
add_expired($node, 'postgres', 100);
query("SELECT idem_once('forgotten')");
my $token = query("SELECT token FROM idem_begin('finished meanwhile', lease => '1h')");
my $first_file = query("SELECT pg_relation_filenode('$table')");

my $clients = IdemClients->start('repack', $connstr);
$clients->await(new => 30);

# Between its copy and its swap, pg_repack waits for older transactions. What is written meanwhile
# reaches the copy only through its trigger.
my $older = IdemConnection->new($connstr);
$older->query('BEGIN; SELECT');
my $repack = IPC::Run::start(
	[ 'pg_repack', '--no-kill-backend', "--table=$table", '--host' => $node->host, '--port' => $node->port, 'postgres' ],
	'>&', \my $output, IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
until ($output =~ /Waiting for \d+ transactions/)
{
	die "pg_repack did not wait: $output" unless $repack->pumpable;
	$repack->pump;
}

my $sample = IdemSample->store($connstr);
query(<<"SQL");
SELECT idem_finish('finished meanwhile', token => '$token'), idem_once('old-1', '"reused"');
DELETE FROM idempotency.keys WHERE key = 'forgotten';
SQL
configure($node, 'idempotency.purge = on');
wait_until_purged($node, 'postgres', 'the worker purges during the repack');
configure($node, 'idempotency.purge = off');
$clients->await(new => 30);
is(query("SELECT pg_relation_filenode('$table')"), $first_file, 'all that came before the swap');

$older->hang_up;
ok($repack->finish, 'pg_repack succeeds') or diag $output;
isnt(query("SELECT pg_relation_filenode('$table')"), $first_file, 'and has swapped the table');

$clients->await(new => 30);
$clients->stop_and_check($node);
$sample->check($connstr, 'stored during the repack');

is(query("SELECT count(*) FROM payments WHERE (idem_lookup(key)).outcome <> 'completed'"),
	0, 'every payment has its key');
is( query("SELECT key, status FROM idempotency.keys WHERE key ~ '^(old|f)' ORDER BY key"),
	"finished meanwhile|completed\nold-1|completed",
	'a finish, a reuse and a delete have reached the copy');
is(query("SELECT count(*) FROM $table WHERE key LIKE 'old-%'"), 1, 'and so has the purge');
is( query(<<"SQL"), "2\n0", 'amcheck finds the indexes and the table sound');
SELECT count(bt_index_parent_check(indexrelid, heapallindexed => true)) FROM pg_index WHERE indrelid = '$table'::regclass;
SELECT count(*) FROM verify_heapam('$table', check_toast => true);
SQL

done_testing();
