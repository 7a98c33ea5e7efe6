# An upgrade of the C edition from an earlier release, under load. It swaps the files of the
# installation, so ./run upgrade gives it one of its own.
use strict;
use warnings;

use IdemAttempts ();
use IdemClients;
use IdemConnection;
use IdemGrants qw(create_roles create_shop as_role check_grants);
use IdemSample;
use IdemTest qw(start_node create_payments wait_for);
use PostgreSQL::Test::Utils;
use Test::More;

my $releases = $ENV{IDEM_RELEASES} or die 'this test runs under ./run upgrade';
my $old_release = $ENV{IDEM_OLD_RELEASE};

# As a package manager does it: a process keeps the file that it has loaded.
sub install_release
{
	my ($release) = @_;
	return system_or_bail(qw(cp -R --remove-destination), "$releases/$release/staged/.", $ENV{IDEM_DESTDIR});
}

my $VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'idempotency'";
my $UPDATE = 'ALTER EXTENSION idempotency UPDATE';

install_release($old_release);
my $node = start_node('old', conf => 'idempotency.purge_interval = 1s');
is($node->safe_psql('postgres', $VERSION), $old_release, 'the old release is installed');
create_roles($node);
create_payments($node);

# A sample can be checked only once, so each step has a database.
my %samples;
for my $database (qw(swapped updated restarted dumped))
{
	create_shop($node, $database, 'public');
	$samples{$database} = IdemSample->store(as_role($node, $database, 'app'));
	$node->safe_psql($database, <<'SQL');
SET ROLE keeper;
CREATE VIEW receipts AS SELECT key, found.* FROM payments, idem_lookup(key) AS found;
CREATE VIEW open_keys AS SELECT * FROM idempotency.keys WHERE status <> 'completed';
CREATE VIEW counters AS SELECT * FROM idem_stats();
CREATE TABLE key_archive (LIKE idempotency.keys);
CREATE TABLE result_archive OF idem_result;
CREATE TABLE counter_archive (LIKE counters);
SQL
}

sub check_shop
{
	my ($server, $database, $name) = @_;

	is($server->safe_psql($database, <<'SQL'), "completed\nleased in_progress, overdue abandoned, released abandoned", "$name: users' views and tables work");
SET ROLE keeper;
INSERT INTO key_archive SELECT * FROM idempotency.keys;
INSERT INTO result_archive SELECT * FROM idem_lookup('paid');
INSERT INTO counter_archive SELECT * FROM idem_stats() UNION ALL TABLE counters;
SELECT outcome FROM receipts;
SELECT string_agg(key || ' ' || status, ', ' ORDER BY key) FROM open_keys;
SQL
	check_grants($server, $database, $name);
	$samples{$database}->check(as_role($server, $database, 'app'), $name);
	return;
}

my $directory = PostgreSQL::Test::Utils::tempdir();
command_ok([ 'pg_dump', '--no-sync', '--format=custom', "--file=$directory/old", as_role($node, 'dumped', 'keeper') ],
	'the old release is dumped');

my $old = IdemConnection->new($node->connstr('postgres'));
$old->query("SELECT idem_lookup('load the library')");

# Once its launcher has started a worker, it has loaded the library too.
wait_for($node, 'SELECT last_purge_at IS NOT NULL FROM idem_stats()', 'the old launcher runs');
my $LAUNCHERS = "SELECT string_agg(pid::text, ' ') FROM pg_stat_activity WHERE backend_type = 'idempotency launcher'";
my $old_launcher = $old->query($LAUNCHERS);

# The old library would refuse the keys of the new one's idem_call, as is checked below.
local $IdemAttempts::USES_IDEM_CALL = 0;
my $clients = IdemClients->start('mixed', $node->connstr('postgres'));
$clients->await(new => 30);

install_release('new');
my $new = IdemConnection->new($node->connstr('postgres'));

is($new->query($VERSION), $old_release, 'the files are swapped, and the catalog is still the old one');
is($old->rows_or_error($UPDATE), '42883', 'a session that has the old library cannot update the extension');
check_shop($node, 'swapped', 'after the swap');

# Each of the two libraries must see what the other has claimed, written and leased.
sub check_side_by_side
{
	my ($step) = @_;

	for ([ "$step, old then new", $old, $new ], [ "$step, new then old", $new, $old ])
	{
		my ($name, $first, $next) = @$_;
		my $claim = qq(SELECT outcome, response FROM idem_begin('$name', '{"a": [1.0, "b"]}'));

		$first->query("BEGIN; $claim");
		is($next->query($claim), 'in_progress|', "$name: a claim holds");
		$first->query("SELECT idem_finish('$name', '1')");
		is($next->query($claim), 'in_progress|', "$name: so does its uncommitted row");
		$first->query('COMMIT');
		is($next->query($claim), 'replay|1', "$name: it replays");
		is($next->rows_or_error("SELECT idem_begin('$name', '2')"), 'ID001', "$name: another request is refused");

		my $token = $first->query("SELECT token FROM idem_begin('lease', scope => '$name', lease => '1us')");
		my $next_token = $next->query("SELECT token FROM idem_begin('lease', scope => '$name', lease => '1h')");
		my $finish = "SELECT attempt FROM idem_finish('lease', scope => '$name', token => '%s')";

		is($first->rows_or_error(sprintf $finish, $token), 'ID003', "$name: a takeover fences");
		is($first->query(sprintf $finish, $next_token), '2', "$name: a token passes between them");

		my $mismatches = $first->query('SELECT mismatched FROM idem_stats()');
		$next->rows_or_error("SELECT idem_begin('$name', '2')");
		is($first->query('SELECT mismatched FROM idem_stats()'), $mismatches + 1, "$name: they share the counters");
	}
	return;
}

sub check_purge
{
	my ($name) = @_;

	$new->query("SELECT idem_once('brief', ttl => '1us')");

	# The call starts a launcher if there is none.
	return wait_for($node,
		"SELECT NOT EXISTS (SELECT FROM idempotency.key_store WHERE key = 'brief') FROM idem_lookup('k')", $name);
}

check_side_by_side('before the update');
check_purge('the old launcher purges with new workers');
is($new->query($LAUNCHERS), $old_launcher, 'and no second launcher has started');

# New sessions race with the old ones for the same keys, through the update.
my $RECONNECT_TWO = <<'SQL';
SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'client'
ORDER BY backend_start LIMIT 2
SQL
$new->query($RECONNECT_TWO);
$clients->await(new => 100);
$node->safe_psql($_, $UPDATE) for qw(postgres updated restarted);
$clients->await(new => 100);
$clients->stop_and_check($node, qw(lost 57P01));

isnt($new->query($VERSION), $old_release, 'the extension is updated');
check_shop($node, 'updated', 'after the update');
check_side_by_side('after the update');

is($old->rows_or_error("SELECT idem_try('k')"), '42883', 'an old session must reconnect to call a new function');
is($new->query("SELECT idem_try('k')"), 'new', 'a new session can call it');
is($old->query("SELECT idem_once('k')"), 'f', 'an old session can still plan idem_once');

my $CALL = q(SELECT outcome FROM idem_call('%s', 'charge', '{}'));
$old->query(sprintf $CALL, 'old call');
is($new->query(sprintf $CALL, 'old call'), 'replay', "a new session replays an old one's idem_call");
$new->query(sprintf $CALL, 'new call');
is($old->rows_or_error(sprintf $CALL, 'new call'), 'ID001', 'an old session knows no handlers, and refuses the retry of a new one');

my $token = $old->query("SELECT token FROM idem_begin('left', lease => '1us')");
is($new->query("SELECT outcome, attempt FROM idem_recover('left')"), 'new|2', "a new session recovers an old one's key");
is($old->rows_or_error("SELECT idem_finish('left', token => '$token')"), 'ID003', 'which is fenced');
$old->query("BEGIN; SELECT idem_begin('held')");
is($new->query("SELECT idem_holder('held')"), $old->query('SELECT pg_backend_pid()'), 'it finds an old holder');
$old->query(q(SELECT idem_finish('held', '"personal"'); COMMIT));
$new->query(q(SELECT idem_redact('', 'held', '"erased"')));
is($old->query("SELECT outcome, response FROM idem_begin('held')"), 'replay|"erased"', 'and an old session replays its redaction');

for my $end ('idem_spend', 'idem_release')
{
	$new->query("SELECT idem_spend('$end', token => token), $end('$end') FROM idem_begin('$end', lease => '1us')");
	is($old->rows_or_error("SELECT idem_begin('$end', lease => '1h')"), 'XX001', "after $end, an old session refuses a spent key");
}

$old->query("SELECT pg_terminate_backend($old_launcher)");
$node->poll_query_until('postgres', "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $old_launcher)")
  or die 'the old launcher did not end';
check_purge('a new launcher takes over in the shared memory of the old release');

$_->hang_up for $old, $new;
$node->restart;
check_shop($node, 'restarted', 'after a restart');

my $target = start_node('target');
create_roles($target);
$target->safe_psql('postgres', 'CREATE DATABASE dumped OWNER keeper');
command_checks_all([ 'pg_restore', '--dbname', $target->connstr('dumped'), "$directory/old" ],
	0, [], [qr/\A\z/], 'the old dump is restored on a new server');
check_shop($target, 'dumped', 'after the restore');

done_testing();
