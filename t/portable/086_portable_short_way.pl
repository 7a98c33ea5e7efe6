# The short way, where the model test does not reach: rights, bulk, the purge and the commit.
use strict;
use warnings;

use PortableTest qw(start_host include_script as_role connect_as);
use Test::More;

my $node = start_host('short', conf => 'max_prepared_transactions = 1');
as_role($node, 'admin', include_script() . 'GRANT USAGE ON SCHEMA idempotency TO app');
$node->safe_psql('shop', 'CREATE ROLE tenant; GRANT tenant TO app; CREATE ROLE reader LOGIN IN ROLE pg_read_all_data');
my ($one, $two, $admin, $anon, $reader) = map { connect_as($node, $_) } qw(app app admin anon reader);

# The fingerprint is that of no request and no body.
sub short
{
	my ($key, $ttl) = @_;
	return "SELECT outcome FROM idempotency.short_begin(current_user, '$key', sha256('--'), '', '@{[ $ttl // '1h' ]}', NULL)";
}

sub finish { my ($key) = @_; return "SELECT outcome FROM idem_finish('$key', '1')"; }

# answers(connection, statements, what they answer, name): the transaction is rolled back afterwards.
sub answers
{
	my ($connection, $statements, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$connection->query('BEGIN');
	is(join(' ', grep { $_ ne '' } map { $connection->rows_or_error($_) } @$statements), $expected, $name);
	$connection->rows_or_error('ROLLBACK');
	return;
}

my $locks = q{SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()};
my $unwritten = 'SELECT pg_current_xact_id_if_assigned() IS NULL';

answers($one, [ short('a'), $unwritten, $locks, finish('a'), 'COMMIT', 'SELECT count(*) FROM pg_cursors' ],
	'new t 1 new 0', 'a short claim writes nothing, and leaves no cursor');
answers($one, [ short('a'), $unwritten, $locks ], 'replay t 0', 'a replay takes no lock');
answers($one, [ short('b'), 'COMMIT' ], 'new ID004', 'it cannot commit unfinished');
answers($one, [ short('b'), "PREPARE TRANSACTION 'p'" ], 'new 0A000', 'nor be prepared');
answers($one, [ 'SAVEPOINT s', short('b'), 'RELEASE s', 'SET LOCAL ROLE tenant', 'COMMIT' ],
	'new ID004', 'also after its savepoint is released, and under another role');
answers($one, [ short('b'), 'SET CONSTRAINTS ALL IMMEDIATE', 'CLOSE ALL', 'SET LOCAL search_path = public', finish('b') ],
	'new new', 'the work may check constraints and close cursors');
answers($one, [ short('{"b", \\ NULL}'), finish('{"b", \\ NULL}') ], 'new new', 'a key is any text');

answers($one, [ short('b'), 'SET LOCAL ROLE tenant', finish('b'), 'COMMIT' ], 'new new', 'any role can finish it');
my $forge = q{SELECT FROM set_config('idempotency_state.short_claim', '{forged,"",x,1000000000}', true)};
answers($one, [ short('c'), 'SET LOCAL ROLE tenant', $forge, finish('forged') ], 'new 42501', 'but no other key');
answers($one, [ short('forged'), 'SET LOCAL ROLE tenant', $forge, finish('forged') ], 'new 42501', 'and on no other terms');
answers($anon, [ $forge, finish('forged') ], '42501', 'the setting alone gives no right');
answers($_, [ short('c') ], '42501', 'a role without the grant cannot begin') for $anon, $reader;

answers($one, [ short(' ') ], '22023', 'a blank key is refused');
answers($one, [ short('k' x 1025) ], '54000', 'and a long one');
answers($one, [ short('c', '-1h') ], '22023', 'and a negative ttl');
answers($one, [ short('c') =~ s/sha256\('--'\)/$_/r ], '22023', "and the fingerprint $_") for 'NULL', "'short'";
answers($one, [ 'SET TRANSACTION READ ONLY', short('c') ], '25006', 'and a read-only transaction');
answers($one, [ short('c'), "SET LOCAL idempotency.max_response_size = '1'", finish('c') ], 'new 54000', 'and a large response');
answers($one, [ "SET LOCAL citus.version = '13'", short('c') ], '42883', 'and a server with Citus');

my $bulk = q{SELECT count(*) FROM generate_series(1, 40) AS n WHERE idem_once('bulk' || n)};
$two->query("BEGIN; $bulk");
answers($one, [ short('bulk40') ], 'in_progress', 'a key that was taken in bulk, without its lock, is in progress');
$two->query('ROLLBACK');
$one->query('BEGIN; ' . short('c'));
answers($two, [ $bulk, "SELECT outcome FROM idem_begin('c')" ], '40 in_progress', 'and a transaction in bulk sees a short claim');

$admin->query(q{INSERT INTO idempotency.key_store (created_at, key, scope, fingerprint) VALUES (now(), 'c', '', '')});
is($one->rows_or_error(finish('c')), '40001', 'a row that was loaded meanwhile makes the finish try again');
$one->query('ROLLBACK');

$one->query('BEGIN; ' . short("brief$_", '1us') . '; ' . finish("brief$_") . '; COMMIT') for 1 .. 400;
cmp_ok($admin->query(q{SELECT count(*) FROM idempotency.key_store WHERE key LIKE 'brief%'}), '<', 150, 'the purge keeps up');

$_->hang_up for $one, $two, $admin, $anon, $reader;
done_testing();
