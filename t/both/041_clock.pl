# The server's clock jumps, by means of libfaketime.
use strict;
use warnings;

use IdemAttempts qw(one_of);
use IdemClients;
use IdemConnection;
use IdemTest qw(start_node differs create_payments);
use PostgreSQL::Test::Utils;
use PurgeTest qw(add_expired configure wait_until_purged);
use Test::More;

my ($library) = glob '/usr/{lib/*,lib64,lib,local/lib}/faketime/libfaketime.so.[1]';
plan skip_all => 'libfaketime is not installed' unless $library;

my $clock = PostgreSQL::Test::Utils::tempdir() . '/clock';

# Sets the server's clock that many hours from the true time.
sub set_clock
{
	my ($hours) = @_;

	append_to_file("$clock.new", sprintf '%+dh', $hours);
	rename "$clock.new", $clock or die "could not rename $clock.new: $!";
	return;
}

set_clock(0);
my $node = start_node('clock', conf => "idempotency.purge = off\nidempotency.purge_interval = 50ms");
create_payments($node);
{
	local @ENV{qw(LD_PRELOAD FAKETIME_TIMESTAMP_FILE FAKETIME_NO_CACHE FAKETIME_DONT_FAKE_MONOTONIC)} =
	  ($library, $clock, 1, 1);
	$node->restart;
}
my $db = IdemConnection->new($node->connstr('postgres'));

sub gives
{
	my ($sql, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($db->rows_or_error($sql), $expected, $name);
}

my $issued_at = $db->query('SELECT now()');
my $dated = "idem_once('dated', issued_at => '$issued_at')";
my $token = $db->query("SELECT token FROM idem_begin('leased', lease => '1h')");
$db->query("SELECT pay('paid'), pay('untouched'), $dated, idem_begin('unfinished', lease => '1h')");

set_clock(-48);
gives("SELECT outcome FROM pay('paid')", 'replay', 'back: a key replays');
gives("SELECT outcome FROM idem_begin('leased')", 'in_progress', 'back: a lease holds');
gives("SELECT idem_once('early', issued_at => '$issued_at')", 'ID006', "back: a new request's issued_at is refused");
$db->query("SELECT pay('while behind')");

# Where the promise ends: a ttl is measured on this clock.
set_clock(0);
gives("SELECT outcome FROM pay('while behind')", 'new', 'set right: a key from that time has expired early');

set_clock(48);
gives("SELECT outcome FROM pay('paid')", 'new', 'forward: a key expires early, and runs again');
gives("SELECT $dated", 'ID006', 'forward: with issued_at, the retry is refused instead');
gives("SELECT outcome, attempt FROM idem_begin('leased', lease => '1h')", 'new|2', 'forward: a lease ends early');
gives("SELECT idem_finish('leased', token => '$token')", 'ID003', 'forward: its former owner is fenced');

gives('SELECT idem_purge()', 3, 'forward: a purge comes early');

set_clock(0);
gives("SELECT outcome FROM idem_lookup('unfinished')", 'in_progress', 'set right: an unfinished key has stayed');
gives("SELECT outcome FROM pay('untouched')", 'new', 'set right: a purged key stays lost');
gives("SELECT $dated", 't', 'set right: and issued_at no longer protects it');

SKIP:
{
	skip 'this edition has no worker', 2 if differs('purge');

	# Its postmaster forks them in a signal handler, where libfaketime is switched off.
	skip 'the background workers of PostgreSQL 15 see the true time', 2 if $node->pg_version < 16;

	configure($node, 'idempotency.purge = on');
	set_clock(48);
	wait_until_purged($node, 'postgres', 'forward: the worker purges early');
	set_clock(0);
	add_expired($node, 'postgres', 3);
	wait_until_purged($node, 'postgres', 'set right: it does not wait for the clock to catch up');
}

# The jumps outlast every lease and wait, but not the ttl.
sub jump_to
{
	set_clock(shift);

	# pg_sleep sleeps on to its old end if the clock goes back meanwhile, until a signal wakes it.
	$db->query('SELECT pg_reload_conf()') if differs('locks');
	return;
}

my $clients = IdemClients->start('jumps', $node->connstr('postgres'));
$clients->await(new => 60, sub { jump_to(one_of(-1, 0, 1)) });
jump_to(2);
$clients->stop_and_check($node);

$db->hang_up;
done_testing();
