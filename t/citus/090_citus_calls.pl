# The thirteen functions on a distributed key table, called through every node.
use strict;
use warnings;

use CitusCluster;
use IdemTest qw(wait_for);
use Test::More;

my $cluster = CitusCluster->with_payments('text');
my $home = $cluster->worker_of('t');
my %node = (coordinator => $cluster->coordinator, 'own worker' => $home, 'other worker' => $cluster->other_worker($home));
my %app = map { $_ => CitusCluster::connect_to($node{$_}) } keys %node;
my %rival = map { $_ => CitusCluster::connect_to($node{$_}) } keys %node;
my @NODES = sort keys %node;
my $S = "scope => 't'";

sub everywhere
{
	my ($sql, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_deeply({ map { $_ => $rival{$_}->rows_or_error($sql) } @NODES }, { map { $_ => $expected } @NODES }, $name);
}

sub wait_until_blocked
{
	my ($name) = @_;
	return wait_for($home, 'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted', $name);
}

for my $at (@NODES)
{
	my $db = $app{$at};
	my $key = "'claim $at'";

	$db->query('BEGIN');
	is($db->query("SELECT outcome FROM idem_begin($key, '1', $S)"), 'new', "$at: a key is claimed");
	$db->query(qq(SELECT charge('{"tenant": "t"}')));
	everywhere("SELECT outcome FROM idem_begin($key, '1', $S)", 'in_progress', "$at: every node says so at once");
	everywhere("SELECT outcome FROM idem_begin($key, '1', $S, wait => '10ms')", 'in_progress', "$at: a wait runs out");
	everywhere("SELECT outcome FROM pay('t', $key)", 'in_progress', "$at: a delegated function says so too");
	everywhere("SELECT outcome FROM idem_lookup($key, $S)", 'in_progress', "$at: so does a lookup");
	everywhere("SET lock_timeout = 10; SELECT idem_once($key, '1', $S)", '55P03', "$at: lock_timeout bounds idem_once");
	$_->query('RESET lock_timeout') for values %rival;
	everywhere(
		"SELECT idem_holder($key, $S)",
		$home->safe_psql('postgres', "SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND usename = 'app'"),
		"$at: the holder is the backend on the key's worker");

	$rival{'other worker'}->ask("SELECT outcome, response FROM idem_begin($key, '1', $S, wait => '1h')");
	wait_until_blocked("$at: a retry waits");
	$db->query("SELECT idem_finish($key, '2', 't', 201, '\\x00ff'); COMMIT");
	is($rival{'other worker'}->answer, 'replay|2', "$at: and then replays");
	everywhere("SELECT outcome, response, response_status, response_body FROM idem_begin($key, '1', $S)",
		'replay|2|201|\x00ff', "$at: every node replays");
	everywhere("SELECT idem_begin($key, '3', $S)", 'ID001', "$at: every node refuses another request");

	$db->query("BEGIN; SELECT idem_once('once $at', $S)");
	everywhere("SELECT outcome FROM idem_begin('once $at', $S)", 'in_progress', "$at: an uncommitted idem_once is in progress");
	$db->query('COMMIT');
	everywhere("SELECT idem_once('once $at', $S)", 'f', "$at: and then spent");

	my $call = qq(SELECT response FROM idem_call('call $at', 'charge', '{"tenant": "t"}', $S));
	everywhere($call, $db->query($call), "$at: idem_call replays");

	$key = "'lease $at'";
	my $token = $db->query("SELECT token FROM idem_begin($key, $S, lease => '1h')");
	$rival{coordinator}->query("SELECT idem_checkpoint($key, '5', $S, token => '$token')");
	everywhere("SELECT outcome FROM idem_recover($key, $S)", 'in_progress', "$at: a lease is not recovered");
	is($db->query("SELECT idem_release($key, $S, token => '$token')"), 't', "$at: it is released");
	my ($recovered, $next) = $db->query("SELECT outcome, attempt, checkpoint, token FROM idem_recover($key, $S)") =~ /(.*)\|(.*)/;
	is($recovered, 'new|2|5', "$at: and then recovered");
	everywhere("SELECT idem_finish($key, $S, token => '$token')", 'ID003', "$at: the former owner is fenced");
	is($db->query("SELECT outcome FROM idem_finish($key, $S, token => '$next')"), 'new', "$at: the new one finishes");

	$key = "'open $at'";
	is($db->rows_or_error("SELECT idem_begin($key, $S)"), 'ID004', "$at: a claim cannot commit in autocommit");
	$db->query("BEGIN; SELECT idem_begin($key, $S); SAVEPOINT s; SELECT idem_finish($key, $S); ROLLBACK TO s");
	is($db->rows_or_error('COMMIT'), 'ID004', "$at: nor one whose finish was undone");
	$db->query("BEGIN; SELECT idem_begin($key, $S)");
	is($db->rows_or_error("SELECT idem_begin($key, $S)"), 'ID005', "$at: a key is not begun twice");
	$db->query("ROLLBACK; BEGIN; SAVEPOINT s; SELECT idem_begin($key, $S); ROLLBACK TO s");
	$db->query("SELECT idem_begin($key, $S); SET CONSTRAINTS ALL IMMEDIATE; SELECT idem_release($key, $S)");
	is($db->rows_or_error('COMMIT'), '', "$at: claims that were undone or released do not stop a commit");
	everywhere("SELECT outcome FROM idem_lookup($key, $S)", 'absent', "$at: and store nothing");

	$db->query("SET idempotency.ttl = '7d'; SET idempotency.max_response_size = '1kB'");
	is($db->query("SELECT expires_at > now() + '6d' FROM idem_call('ttl $at', 'jsonb_strip_nulls', $S)"),
		't', "$at: the session's ttl applies");
	is($db->rows_or_error("SELECT idem_call('big', 'jsonb_strip_nulls', to_jsonb(repeat('x', 2000)), $S)"),
		'54000', "$at: and its limit");
	$db->query('RESET ALL');

	$db->query('BEGIN READ ONLY');
	is($db->query("SELECT outcome FROM idem_lookup('claim $at', $S)"), 'completed', "$at: a lookup only reads");
	is($db->rows_or_error("SELECT idem_once('k', $S)"), '25006', "$at: the others need to write");
	$db->query('ROLLBACK');

	my $keeper = CitusCluster::connect_to($node{$at}, 'keeper');
	$db->query("SELECT idem_call('personal', 'jsonb_strip_nulls', '1', 'person $at')");
	is($keeper->query("SELECT idem_redact('person $at', response => '0')"), 1, "$at: a scope is redacted");
	is($keeper->query("SELECT status, response FROM idempotency.keys WHERE scope = 'person $at'"),
		'completed|0', "$at: the view shows it");
	$db->query("SELECT idem_begin('held', scope => n || '$at', lease => '1h') FROM generate_series(1, 20) n");
	is($keeper->query('SELECT leased, abandoned, total_bytes > 0 FROM idem_health()'),
		'20|0|t', "$at: idem_health covers every shard");
	is($keeper->query('SELECT new FROM idem_stats()'), '', "$at: idem_stats has no counters");
	$keeper->query("DELETE FROM idempotency.key_store WHERE key = 'held'");
	$keeper->hang_up;
}

everywhere("SELECT idem_once('k', scope => NULL)", '22023', 'a NULL scope is refused');
everywhere("SELECT idem_once(NULL, $S)", '22023', 'a NULL key is refused');

my $awkward = q(E'it''s \\\\ "%s" $1 $body$ é');
is($app{coordinator}->query("SELECT idem_once($awkward, to_jsonb(${awkward}::text), $awkward)"), 't', 'awkward text is sent');
everywhere("SELECT idem_once($awkward, to_jsonb(${awkward}::text), $awkward)", 'f', 'and arrives the same from every node');

# Written out, this array would take over a gigabyte.
my $huge = "('[' || repeat('1e131000,', 10000) || '0]')::jsonb";
is($app{coordinator}->query("SELECT idem_once('huge', $huge, $S)"), 't', 'a request is not written out to be sent');
everywhere("SELECT outcome FROM idem_begin('huge', $huge, $S)", 'replay', 'and has the same fingerprint on every node');
for my $call ('finish', 'checkpoint')
{
	my (undef, undef, $error) = $cluster->coordinator->psql('postgres', "SELECT idem_$call('huge', $huge, $S)");

	like($error, qr/with its numbers written out, takes \d+ bytes/, "idem_$call measures its value before it is sent");
}

# A force-delegated function shares its transaction with the calls before it.
$cluster->as_keeper(<<'SQL');
CREATE FUNCTION finish_there(tenant text, key text) RETURNS text LANGUAGE plpgsql
AS 'BEGIN RETURN (idem_finish(key, scope => tenant)).outcome; END';
SELECT create_distributed_function('finish_there(text, text)', 'tenant', 'payments', force_delegation => true);
CREATE FUNCTION call_there(tenant text, key text) RETURNS text LANGUAGE plpgsql
AS $$BEGIN RETURN (idem_call(key, 'jsonb_strip_nulls', scope => tenant)).outcome; END$$;
SELECT create_distributed_function('call_there(text, text)', 'tenant', 'payments', force_delegation => true);
SQL
is($app{coordinator}->rows_or_error("BEGIN; SELECT outcome FROM idem_begin('split', $S); SELECT finish_there('t', 'split'); COMMIT"),
	"new\nnew", 'a claim can be finished inside a delegated function');
is($app{coordinator}->rows_or_error("BEGIN; SELECT call_there('t', 'whole'); COMMIT"), 'new', 'idem_call works there too');
is($app{coordinator}->rows_or_error("BEGIN; SELECT idem_once('sent', '1', $S); SELECT call_there('t', 'whole'); COMMIT"),
	"t\nreplay", "a call does not take over the fingerprint of one that was sent before it");

$cluster->as_keeper(<<'SQL');
CREATE FUNCTION everything_there(tenant text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idem_once('expires', scope => tenant, ttl => '1us'), idem_begin('taken over', scope => tenant, lease => '1h');
    PERFORM idem_checkpoint('taken over', '1', tenant), idem_release('taken over', tenant), pg_sleep(0.001);
    RETURN concat_ws(' ', idem_once('expires', scope => tenant), (idem_recover('taken over', tenant)).attempt,
                     (idem_finish('taken over', scope => tenant)).outcome, (idem_lookup('taken over', tenant)).outcome);
END $$;
SELECT create_distributed_function('everything_there(text)', 'tenant', 'payments', force_delegation => true);
SQL
for my $level ('READ COMMITTED', 'SERIALIZABLE')
{
	is($app{coordinator}->rows_or_error("BEGIN ISOLATION LEVEL $level; SELECT everything_there('t'); ROLLBACK"),
		't 2 new completed', "$level: so do leases, expired keys and takeovers");
}

# This ID004 is a warning, which the error XX000 follows.
$app{coordinator}->query("BEGIN; SELECT idem_begin('unwatched', $S); CLOSE ALL");
is($app{coordinator}->rows_or_error('COMMIT'), 'ID004', 'the worker refuses an open claim by itself');
everywhere("SELECT outcome FROM idem_lookup('unwatched', $S)", 'absent', 'and stores nothing');

$_->hang_up for values %app, values %rival;
done_testing();
