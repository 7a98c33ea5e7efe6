# What the portable edition does in its own way: claims that are rows, bulk locks and snapshots.
use strict;
use warnings;

use IdemTest qw(portable_script wait_for);
use PortableTest qw(start_host as_role error_of connect_as);
use Test::More;

# This translates the server's messages wherever lc_messages is not C.
local $ENV{LANGUAGE} = 'zh_CN';
my $node = start_host('host');
as_role($node, 'admin', portable_script());
my ($one, $two) = map { connect_as($node, 'admin') } 1 .. 2;
my $pid = $one->query('SELECT pg_backend_pid()');
my $locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";

# Django checks constraints with the first pair of commands.
for my $commands ('SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED', 'SET CONSTRAINTS ALL IMMEDIATE',
	'SAVEPOINT s; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s', 'RESET ALL')
{
	for my $body ("$commands; SELECT idem_begin('k')", "SELECT idem_begin('k'); $commands; $commands")
	{
		is($one->rows_or_error("BEGIN; $body") =~ s/,.*//sr, '(new', "no error from: $body");
		is($one->rows_or_error('COMMIT'), 'ID004', 'the open claim cannot commit');
		like($one->rows_or_error("BEGIN; $body; SELECT idem_finish('k'); COMMIT; DELETE FROM idempotency.keys RETURNING key"),
			qr/\nk\z/, 'the finished one can');
	}
}
my $three = "BEGIN; SELECT FROM unnest('{a,b,c}'::text[]) AS key, idem_begin(key);" . 'SET CONSTRAINTS ALL IMMEDIATE;' x 2;
for my $finished (qw(ab abc))
{
	is($one->rows_or_error($three), '', 'several open claims pass SET CONSTRAINTS');
	$one->query("SELECT idem_finish('$_')") for split //, $finished;
	is($one->rows_or_error('COMMIT'), $finished eq 'abc' ? '' : 'ID004', "the commit with $finished finished");
}
is( $one->rows_or_error(
		"BEGIN; SELECT idem_begin('k'); SAVEPOINT s; SELECT idem_finish('k'); SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s; COMMIT"),
	'ID004', 'a claim whose checked finish was undone cannot commit');
as_role($node, 'admin', 'ALTER TABLE idempotency.key_store ENABLE TRIGGER ALL;' . portable_script());
like(error_of($node, $node->safe_psql('shop', 'SELECT user'), "SET session_replication_role = replica; SELECT idem_begin('k')"),
	qr/ID004/, 'nor can one of a loader that skips triggers');

# A transaction of many keys.
$one->query("SELECT idem_once('expired', ttl => '1us'), idem_begin('abandoned', lease => '1us')");
is( $one->query(<<"SQL"), "2000\n2000\nt\nnew\n48", 'a transaction of many keys holds a bounded number of locks');
BEGIN;
SELECT count(*) FROM generate_series(1, 2000) AS n WHERE idem_once('once-' || n);
SELECT count(*) FROM generate_series(1, 2000) AS n WHERE (idem_call('call-' || n, 'echo')).outcome = 'new';
SELECT idem_once('expired');
SELECT outcome FROM idem_begin('abandoned', lease => '1h');
$locks
SQL
is($two->query("SELECT outcome FROM idem_begin('$_')"), 'in_progress', "$_ is in progress, though uncommitted")
  for qw(once-1 once-2000 call-2000 expired abandoned);
is($two->query("SELECT idem_holder('once-1'), idem_holder('abandoned')"), "$pid|$pid", 'its holder is known');
is( $two->query("SELECT outcome, current_setting('lock_timeout') FROM idem_call('other', 'echo', wait => '1h')"),
	'new|0', 'another key is free meanwhile');
$two->ask("SELECT outcome FROM idem_begin('call-2000', wait => '1h')");
wait_for($node, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted', 'a waiter blocks on a key that has no lock');
$one->query('COMMIT');
is($two->answer, 'replay', 'and replays it');

$one->query("BEGIN; SELECT idem_begin('held')");
is( $two->query(<<'SQL'), "40\nin_progress", "a transaction of many keys respects another's claim");
BEGIN;
SELECT count(*) FROM generate_series(1, 40) AS n WHERE idem_once('more-' || n);
SELECT outcome FROM idem_begin('held');
ROLLBACK
SQL
$one->query('ROLLBACK');

# More than 64 subtransactions with ids of their own slow every session on the server.
is( $one->query(<<'SQL'), "200\n1", 'the usual calls start no subtransaction that writes');
BEGIN;
SELECT count(*) FROM generate_series(1, 200) AS n
WHERE idem_once('a' || n, scope => 'flat') AND (idem_call('b' || n, 'echo', scope => 'flat')).outcome = 'new';
SELECT count(DISTINCT xmin::text) FROM idempotency.key_store WHERE scope = 'flat';
COMMIT
SQL

# Neighbouring keys share a page of the index.
$_->query('BEGIN ISOLATION LEVEL SERIALIZABLE') for $one, $two;
$one->query("SELECT idem_begin('order-1')");
$two->query("SELECT idem_begin('order-2')");
$one->query("SELECT idem_finish('order-1')");
$two->query("SELECT idem_finish('order-2')");
is($_->rows_or_error('COMMIT'), '', 'serializable requests with other keys both commit') for $one, $two;
is( $one->query("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT outcome FROM idem_begin('order-1'); $locks; "
		  . 'SELECT pg_current_xact_id_if_assigned() IS NULL; COMMIT'),
	"replay\n0\nt", 'a serializable replay writes nothing and keeps no key lock');

# An owner must not be told that it has lost a key which its snapshot is too old to show.
$one->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my $token = $two->query("SELECT token FROM idem_begin('late', lease => '1h')");
is($one->rows_or_error("SELECT idem_finish('late', token => '$token')"), '40001', 'a lease after the snapshot');
$one->query('ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$two->query("SELECT idem_finish('late', token => '$token')");
is($one->rows_or_error("SELECT idem_begin('late', wait => '1h')"), '40001', 'a finish after the snapshot ends a wait');
$one->query('ROLLBACK');

# A row from another server may name this transaction as the taker of its lease.
$two->query("SELECT idem_begin('copied', lease => '1h')");
my $xid = $one->query('BEGIN; SELECT pg_current_xact_id()');
$two->query("UPDATE idempotency.key_store SET lease_xid = '$xid' WHERE key = 'copied'");
is($one->rows_or_error("SELECT idem_finish('copied')"), 'ID003', 'the same transaction id makes no owner');
$one->query('ROLLBACK');

is( $one->query(<<'SQL'), "t\nreplay", 'a key of any collation is compared byte for byte');
SELECT idem_once('collated' COLLATE "POSIX", scope => 's' COLLATE "POSIX");
SELECT outcome FROM idem_begin('collated', scope => 's')
SQL

for my $setting ("ttl = 'soon'", 'ttl = 0', "max_response_size = '1TB'", "max_open_claims = '-1'")
{
	like(error_of($node, 'admin', "SET idempotency.$setting; BEGIN; SELECT idem_once('s'), idem_call('t', 'echo')"),
		qr/22023: invalid value for parameter "idempotency\./, "$setting is refused when it is used");
}

is($one->rows_or_error("SELECT idem_once('vast', '" . '[' x 20 . join(',', ('1e131000') x 100) . ']' x 20 . "')"),
	54000, 'vast numbers far down in a request are refused before they are printed');

$_->hang_up for $one, $two;
done_testing();
