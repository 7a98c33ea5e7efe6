# The SQL recipes of examples/recipes.
use strict;
use warnings;

use IdemTest qw(start_node run_clients);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('recipes', conf => 'max_connections = 20');

sub query { return $node->safe_psql('postgres', shift); }
sub load { return query(slurp_file("examples/recipes/$_[0].sql")); }

sub fails_with
{
	my ($sql, $sqlstate, $name) = @_;
	my (undef, undef, $error) = $node->psql('postgres', "\\set VERBOSITY sqlstate\n$sql");

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($error, qr/ERROR:  $sqlstate\z/, $name);
}

# Eight clients each send the script with :n from 1 to 20.
sub race
{
	my ($script) = @_;

	return run_clients($node, 'no racing client fails', ["\\set n :n + 1\n$script"],
		'--define=n=0', '--client=8', '--transactions=20');
}

subtest order => sub {
	my $order = sub {
		return query("SELECT outcome, response_status, response FROM place_order($_[0])");
	};
	my $stock = 'SELECT array_agg(available ORDER BY sku) FROM stock';

	load('order');
	query("INSERT INTO stock VALUES ('mug', 100), ('tea', 100)");
	is($order->(q{1, 'a', '{"tea": 2, "mug": 1}'}), 'new|201|{"order_id": 1}', 'placed');
	is($order->(q{1, 'a', '{"mug": 1, "tea": 2}'}), 'replay|201|{"order_id": 1}', 'replayed');
	is($order->(q{2, 'a', '{"tea": 1}'}), 'new|201|{"order_id": 2}', 'users have their own keys');
	fails_with(q{SELECT place_order(1, 'a', '{"tea": 3}')}, 'ID001', 'another basket is refused');

	like($order->(q{1, 'b', '{"mug": 1, "tea": 98}'}), qr/^new\|422/, 'too little stock');
	like($order->(q{1, 'c', '{"pot": 1}'}), qr/^new\|422/, 'an unknown item');
	like($order->(q{1, 'd', '{"tea": -1}'}), qr/^new\|422/, 'a negative quantity');
	is(query("$stock; SELECT count(*) FROM orders"), "{99,97}\n2", 'refusals are undone');
	query('UPDATE stock SET available = 100');
	like($order->(q{1, 'b', '{"mug": 1, "tea": 98}'}), qr/^replay\|422/, 'and replay');

	fails_with(q{SELECT place_order(1, 'e', '{"tea": "x"}')}, '22P02', 'another error is raised');
	fails_with("SELECT place_order(1, 'e', $_)", '22023', "so is a basket of $_") for "'{}'", 'NULL';
	is(query("SELECT outcome FROM idem_lookup('e', 'order:1')"), 'absent', 'these leave no key');

	race(q{SELECT place_order(3, :n ::text, '{"mug": 1, "tea": 2}')});
	is(query($stock), '{80,60}', 'racing orders take their stock once');
};

subtest coupon => sub {
	load('coupon');
	my $code = query("CALL issue_coupon(100, 'spring', NULL)");
	is(query('SELECT code FROM coupons'), $code, 'issued');
	is(query("CALL issue_coupon(100, 'spring', NULL)"), $code, 'asking again gives the same code');
	isnt(query("CALL issue_coupon(100, 'autumn', NULL)"), $code, 'another campaign gives another');
	is(query("SELECT expires_at > now() + '90 years' FROM idem_lookup('spring', 'coupon:100')"),
		't', 'the key outlasts the default ttl');

	race("CALL issue_coupon(:n, 'summer', NULL)");
	is(query("SELECT count(*), count(DISTINCT user_id) FROM coupons WHERE campaign = 'summer'"),
		'20|20', 'racing users get one each');
};

subtest webhook => sub {
	my $deliver = sub {
		my ($sender, $id, $delivery, $amount) = @_;
		return "SELECT receive_event('$sender', jsonb_build_object('id', $id, 'delivery', $delivery,"
		  . " 'data', jsonb_build_object('account', 'a', 'amount', $amount)));";
	};

	load('webhook');
	is(query('BEGIN;' . $deliver->('bank', 0, 1, 100) . 'ROLLBACK'), 't', 'a consumer dies');
	is(query($deliver->('bank', 0, 2, 100)), 't', 'so the next delivery counts');
	is(query($deliver->('bank', 0, 3, 100)), 'f', 'and the one after it does not');
	is(query($deliver->('shop', 0, 1, 100)), 't', 'senders have their own ids');
	fails_with($deliver->('bank', 0, 4, 999), 'ID001', 'an id with other data is refused');
	fails_with($deliver->('bank', 'NULL', 1, 1), '22023', 'so is an event with no id');

	race($deliver->('bank', ':n', ':client_id', 1));
	is(query('SELECT amount FROM balances'), 220, 'each event is credited once');
};

subtest settlement => sub {
	my $paid = 'SELECT count(*), sum(amount) FROM payouts';

	load('settlement');
	query(<<'SQL');
INSERT INTO settlement_lines SELECT 'monday', 'line ' || n, 'm' || n % 10, 1 FROM generate_series(1, 10000) n;
INSERT INTO settlement_lines VALUES ('monday', 'held', 'm0', 0);
ALTER TABLE payouts ADD CONSTRAINT outage CHECK (merchant <> 'm5');
SQL
	fails_with("CALL settle('monday')", '23514', 'the batch fails');
	is(query($paid), '5|5000', 'halfway');
	query("ALTER TABLE payouts DROP CONSTRAINT outage; CALL settle('monday')");
	is(query($paid), '10|10000', 'the second run pays the rest');
	query("UPDATE settlement_lines SET amount = 7 WHERE reference = 'held'; CALL settle('monday')");
	is(query($paid), '11|10007', 'a line that was filtered out has kept its key');
	query(<<'SQL');
UPDATE settlement_lines SET amount = 8 WHERE reference = 'held';
INSERT INTO settlement_lines VALUES ('monday', 'late', 'm0', 5);
CALL settle('monday');
CALL settle('monday');
SQL
	is(query($paid), '12|10012', 'a changed line is not paid again, and does not hold up a new one');
	is(query('TABLE rejected_lines'), 'monday|held|m0|8', 'it is listed, once');

	query(<<'SQL');
TRUNCATE payouts;
INSERT INTO settlement_lines SELECT n % 20 + 1, n, 'm' || n % 3, 1 FROM generate_series(1, 600) n;
SQL
	race('CALL settle(:n ::text)');
	is(query($paid), '60|600', 'racing runs pay each line once');
};

subtest staging => sub {
	my $copy = sub {
		return query(join '', "COPY staged_transfers FROM STDIN;\n", (map { "$_\ta\t1\n" } @_), "\\.\n");
	};
	my $staged = "SELECT string_agg(reference, ' ' ORDER BY reference) FROM staged_transfers";

	load('staging');
	$copy->(qw(r1 r2 r1));
	is(query($staged), 'r1 r2', 'a row that a file repeats is dropped');
	query('TRUNCATE staged_transfers');
	$copy->(qw(r1 r2 r3));
	is(query($staged), 'r3', 'so are rows that were processed and deleted');
	is(query("BEGIN; INSERT INTO staged_transfers VALUES ('r1', 'a', 2), ('r9', 'a', 1); $staged; TABLE rejected_transfers; ROLLBACK"),
		"r3 r9\nr1|a|2", 'a changed row is listed, and the load goes on');

	# The recipe's two warnings are true.
	my @dump = ('pg_dump', '--data-only', '--table=staged_transfers', $node->connstr('postgres'));
	my ($plain) = run_command(\@dump);
	my ($without_triggers) = run_command([ @dump, '--disable-triggers' ]);
	query("TRUNCATE staged_transfers;\n$plain");
	is(query($staged), '', 'a data-only restore loses the rows');
	query($without_triggers);
	is(query($staged), 'r3', 'unless it disables triggers');

	is(query(<<'SQL'), "1\n0", 'an update across partitions loses the row');
CREATE TABLE parted (LIKE staged_transfers, done boolean DEFAULT false) PARTITION BY LIST (done);
CREATE TABLE parted_open PARTITION OF parted FOR VALUES IN (false);
CREATE TABLE parted_done PARTITION OF parted FOR VALUES IN (true);
CREATE TRIGGER skip_seen BEFORE INSERT ON parted FOR EACH ROW EXECUTE FUNCTION skip_seen_transfer();
INSERT INTO parted VALUES ('r4', 'a', 1);
SELECT count(*) FROM parted;
UPDATE parted SET done = true;
SELECT count(*) FROM parted;
SQL
};

done_testing();
