# The manual's warnings about ways of calling are true, and its remedies work.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node create_payments);
use Markdown qw(sql_blocks);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('pitfalls', conf => "max_connections = 64\nidempotency.purge = off");
create_payments($node);

sub connection { return IdemConnection->new($node->connstr('postgres')); }
sub query { return $node->safe_psql('postgres', shift); }
sub payments_of { return query("SELECT count(*) FROM payments WHERE key = '$_[0]'"); }

subtest 'SERIALIZABLE' => sub {
	my ($one, $other) = map { connection() } 1, 2;

	# Both read, then both take a key of their own. Returns what the second one meets.
	my $overlap = sub {
		my ($read, $key) = @_;

		$_->query("BEGIN ISOLATION LEVEL SERIALIZABLE; $read") for $one, $other;
		$one->query("SELECT idem_once('$key 1'); COMMIT");
		my $answer = $other->rows_or_error("SELECT idem_once('$key 2')");
		$other->query('COMMIT');
		return $answer;
	};

	is($overlap->('SELECT count(*) FROM idempotency.keys', 'view'), '40001', 'a reader of the view can fail');
	is($overlap->("SELECT idem_lookup('lookup 1'), idem_lookup('lookup 2')", 'lookup'), 't', 'a caller of idem_lookup does not');
	$_->hang_up for $one, $other;
};

subtest 'ignoring the outcome' => sub {
	my $db = connection();
	my $work = "BEGIN; SELECT idem_begin('careless'); INSERT INTO payments (key) VALUES ('careless')";

	$db->query("$work; SELECT idem_finish('careless'); COMMIT");
	is($db->rows_or_error("$work; SELECT idem_finish('careless'); COMMIT"), 'ID003', 'idem_finish refuses a duplicate');
	is(payments_of('careless'), 1, 'and rolls it back');
	$db->query("$work; COMMIT");
	is(payments_of('careless'), 2, 'without idem_finish the duplicate commits');
	$db->hang_up;
};

subtest 'idem_once in autocommit' => sub {
	my $consumer = connection();

	is($consumer->query("SELECT idem_once('event')"), 't', 'a consumer takes the key');
	$consumer->query("BEGIN; INSERT INTO payments (key) VALUES ('event')");
	$consumer->hang_up;
	is(query("SELECT idem_once('event')"), 'f', 'after its crash the next delivery is skipped');
	is(payments_of('event'), 0, 'so the event is lost');
};

subtest 'a lease inside an outer transaction' => sub {
	my $owner = connection();
	my $begin = "SELECT outcome, attempt, checkpoint FROM idem_begin('outer', lease => '1h', wait => '1h')";

	$owner->query("BEGIN; SAVEPOINT inner_block; $begin; SELECT idem_checkpoint('outer', '1'); RELEASE inner_block");
	$owner->hang_up;
	is(query($begin), 'new|1|', 'after a crash the retry finds no trace of the first attempt');
};

subtest 'idem_once in batches' => sub {
	my %block = map { $_->{heading} => $_->{sql} } sql_blocks('docs/reference.md');
	my $paid = 'SELECT count(*), count(DISTINCT key) FROM ledger';
	my $start_afresh = 'TRUNCATE ledger; DELETE FROM idempotency.keys';
	my $outage = "ALTER TABLE ledger ADD CONSTRAINT outage CHECK (key <> 'line 3')";
	my $loop = $block{'In a loop that commits'};

	query("CREATE TABLE staging AS SELECT 'line ' || n AS key, n AS amount FROM generate_series(0, 5) n");
	query('CREATE TABLE ledger (LIKE staging)');
	query($block{idem_once}) for 1, 2;
	is(query($paid), '5|5', 'the bulk statement pays each line once');

	query("$start_afresh; $outage");
	$node->psql('postgres', $loop);
	query("ALTER TABLE ledger DROP CONSTRAINT outage; $loop");
	is(query($paid), '5|5', 'the loop of the reference pays the rest after a failure');

	query(<<"SQL");
CREATE TABLE rejected (LIKE staging);
UPDATE staging SET amount = 7 WHERE key IN ('line 0', 'line 1');
$block{idem_try}
SQL
	is(query("$paid; TABLE rejected"), "6|6\nline 1|7", 'idem_try pays a new line and lists a changed one');

	query("CREATE TABLE accounts AS SELECT 1 AS id, 0 AS balance; " . $block{'Where the call may stand'} x 2);
	is(query('SELECT balance FROM accounts'), 100, 'the safe form of an update runs once');
};

subtest "the server's log" => sub {
	my $token = '00000000-0000-4000-8000-00000000cafe';
	my $logged_by = sub {
		my ($script, @variables) = @_;
		my $file = PostgreSQL::Test::Utils::tempdir() . '/script.sql';
		my $offset = -s $node->logfile;

		append_to_file($file, $script);
		run_log([ 'pgbench', '--no-vacuum', '--transactions=1', "--file=$file", @variables, $node->connstr('postgres') ]);
		return slurp_file($node->logfile, $offset);
	};

	query("SELECT idem_once('logged')");
	for ([ request => '"secret"', "SELECT idem_once('logged', :value)" ],
		[ token => $token, "SELECT idem_finish('logged', token => :value)" ])
	{
		my ($name, $value, $call) = @$_;

		like($logged_by->($call, "--define=value='$value'"), qr/ERROR.*\Q$value\E/s, "has an inlined $name");
		like($logged_by->($call, "--define=value=$value", '--protocol=extended'),
			qr/\A(?!.*\Q$value\E).*The key is "logged"/s, "has no bound $name");
	}
};

subtest 'a full lock table' => sub {
	# They connect beforehand, because connecting takes a lock too.
	my @holders = map { connection() } 1 .. 40;
	my ($filled, $answer) = (0, 512);

	$_->query('BEGIN') for @holders;
	for my $holder (@holders)
	{
		$answer = $holder->rows_or_error("SELECT count(idem_begin('$filled ' || n)) FROM generate_series(1, 512) n");
		last if $answer ne '512';
		$filled++;
	}
	note "the table took $filled transactions";
	is($answer, '53200', 'transactions that each keep to max_open_claims can fill it');
	cmp_ok(512 * $filled, '>=', 64 * 64, 'but not before max_locks_per_transaction * max_connections');
	$_->query('ROLLBACK') for @holders;
	is(query("SELECT outcome FROM pay('afterwards')"), 'new', 'calls work again once they have ended');
	$_->hang_up for @holders;
};

done_testing();
