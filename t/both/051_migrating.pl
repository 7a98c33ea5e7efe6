# The steps of docs/migrating.md, with callers of two generations racing at each.
use strict;
use warnings;

use IdemTest qw(start_node create_payments run_clients wait_for);
use Markdown qw(sql_blocks);
use Test::More;

my ($start, $bridge, $shut_out, $copy, $new, $clean_up) =
  map { $_->{sql} } sql_blocks('docs/migrating.md');

my $node = start_node('migrating', conf => 'max_connections = 20');
create_payments($node);

sub query { return $node->safe_psql('postgres', shift); }
sub error_of { return ($node->psql('postgres', "\\set VERBOSITY verbose\n" . shift))[2]; }
sub payments_of { return query("SELECT count(*) FROM payments WHERE key = '$_[0]'"); }
sub call { return "SELECT * FROM pay_$_[0]('$_[1]', request('$_[1]'));\n"; }

query(<<'SQL');
CREATE TABLE answers (key text, response jsonb);
CREATE SEQUENCE turns;
CREATE FUNCTION request(key text) RETURNS jsonb RETURN jsonb_build_object('key', key, 'amount', 100);
SQL

# Each turn sends a key that the neighbouring turns send too, and retries one from any earlier time.
sub traffic
{
	my ($generation) = @_;
	my $response = $generation eq 'old' ? 'answer' : 'answer.response';

	return join '', "SELECT nextval('turns') / 4 AS latest \\gset\n",
	  "\\set earlier random(0, :latest)\n",
	  map { "INSERT INTO answers SELECT $_, $response FROM pay_$generation($_, request($_)) answer;\n" }
	  ':latest ::text', ':earlier ::text';
}

sub race
{
	my ($name, @scripts) = @_;

	run_clients($node, "$name: no caller fails", \@scripts, '--client=8', '--transactions=50');
	is(query('SELECT count(*) - count(DISTINCT key) FROM payments'), 0, "$name: no key pays twice");
	is(query(<<'SQL'), 0, "$name: every response names the key's payment");
SELECT count(*) FROM answers LEFT JOIN payments USING (key)
WHERE response <> jsonb_build_object('payment_id', id)
SQL
	return;
}

# Runs the second statement while the first is uncommitted, and sees it wait for the commit.
sub overlap
{
	my ($name, @statements) = @_;
	my ($first, $second) = map { $node->background_psql('postgres') } 1, 2;

	$first->query_safe("BEGIN; $statements[0]");
	$second->query_until(qr/sent/, "\\echo sent\n$statements[1]");
	wait_for($node, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted', $name);
	$first->query_safe('COMMIT');
	$second->query_safe('SELECT 1');
	$_->quit for $first, $second;
	return;
}

query($start);
race('before', traffic('old'));
query(call(old => $_)) for 'untouched', 'reused', 'gap';

query($new);
query(call(new => 'gap'));
is(payments_of('gap'), 2, 'going straight to the new code would pay twice');
query("DELETE FROM payments WHERE key = 'gap'; DROP FUNCTION pay_new");

query($bridge);
race('old and bridge', traffic('old'), traffic('bridge'));
overlap('the bridge waits for an old caller', call(old => 'old first'), call(bridge => 'old first'));
overlap('an old caller waits for the bridge', call(bridge => 'old last'), call(old => 'old last'));
like(error_of("SELECT pay_bridge('reused', '{}')"), qr/ID001/, 'an old key refuses another request');
like(query(call(bridge => 'reused')), qr/^replay\|\{"payment_id"/, 'and still replays its own');

query("INSERT INTO request_keys VALUES ('stuck', request('stuck'))");
like(query(call(bridge => 'stuck')), qr/^in_progress\|/, 'an unfinished old key is in progress');

overlap('shutting out waits for an old caller', call(old => 'straggler'), $shut_out);
like(error_of(call(old => 'forgotten')), qr/only_bridged/, 'old code is refused from then on');
is(payments_of('forgotten'), 0, 'and pays nothing');

like(error_of($copy), qr/key "stuck" has no response/, 'the copy stops at an unfinished key');
query("UPDATE request_keys SET response = charge(request), bridged = true WHERE key = 'stuck'");

# The copy above may have got far, so forget what it did: this one must have work to race over.
query("DELETE FROM idempotency.keys WHERE key IN (SELECT key FROM request_keys WHERE NOT bridged)");
race('bridge and copy', "\\if :client_id = 0 AND random(0, 1) = 0\n$copy\\endif\n" . traffic('bridge'));

query($new);
race('bridge and new', traffic('bridge'), traffic('new'));

query($clean_up);
race('after', traffic('new'));

is( query(<<'SQL'), 'replay', 'every key of every generation replays');
SELECT DISTINCT outcome FROM payments, pay_new(key, request(key))
SQL
is(payments_of($_), 1, "\"$_\" was paid once")
  for 'untouched', 'reused', 'old first', 'old last', 'stuck', 'straggler';

done_testing();
