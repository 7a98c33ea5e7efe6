# The steps and the warnings of docs/replication.md. t/c/038_logical.pl has the switch under load.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node create_payments wait_for);
use Markdown qw(sql_blocks);
use PostgreSQL::Test::Utils;
use Test::More;

my ($publish, $prepare, $take_over, $lacking, $add_keys, $copy_keys) =
  map { $_->{sql} } sql_blocks('docs/replication.md');

my $publisher = start_node('publisher', init => { allows_streaming => 'logical' },
	conf => "idempotency.purge = off\nautovacuum = off");
my $subscriber = start_node('subscriber', conf => 'wal_retrieve_retry_interval = 200ms');

# Every case has a database named shop on both sides, which it drops again.
sub on_publisher { return $publisher->safe_psql('shop', shift); }
sub on_subscriber { return $subscriber->safe_psql('shop', shift); }
sub arrives { return wait_for($subscriber, @_, 'shop'); }
sub outcome_there { return on_subscriber("SELECT outcome FROM idem_lookup('$_[0]')"); }

sub subscribe
{
	my $connstr = $publisher->connstr('shop');

	on_subscriber("CREATE SUBSCRIPTION shop CONNECTION \$\$$connstr\$\$ PUBLICATION shop");
	$subscriber->wait_for_subscription_sync($publisher, 'shop', 'shop');
	return;
}

# A payment that has arrived shows that all that was committed before it has too.
sub pay_and_replicate
{
	my ($key) = @_;

	on_publisher("SELECT pay('$key')");
	return arrives("SELECT count(*) = 1 FROM payments WHERE key = '$key'", "the payment \"$key\" arrives");
}

sub logical_case
{
	my ($name, $steps) = @_;

	return subtest $name => sub {
		$_->safe_psql('postgres', 'CREATE DATABASE shop') for $publisher, $subscriber;
		on_subscriber('CREATE TABLE payments (id bigint PRIMARY KEY, key text, amount bigint)');
		$steps->();
		on_subscriber('DROP SUBSCRIPTION shop');
		$_->safe_psql('postgres', 'DROP DATABASE shop WITH (FORCE)') for $publisher, $subscriber;
	};
}

sub open_shop
{
	on_publisher('CREATE EXTENSION idempotency');
	create_payments($publisher, 'shop');
	return;
}

sub subscriber_logs
{
	my ($pattern, $offset, $name) = @_;

	return ok($subscriber->wait_for_log($pattern, $offset), $name);
}

logical_case 'the steps of the page' => sub {
	open_shop();
	on_publisher($publish);
	on_subscriber($prepare);
	subscribe();
	on_publisher("SELECT idem_once('expired', ttl => '1 microsecond')");
	pay_and_replicate('paid');
	is(outcome_there('paid'), 'completed', 'with its key');
	is(on_subscriber('SHOW idempotency.purge'), 'off', 'the purge is off there');

	my $offset = -s $subscriber->logfile;
	is($_->safe_psql('shop', 'SELECT idem_purge()'), 1, 'a purge on the ' . $_->name) for $subscriber, $publisher;
	pay_and_replicate('after the purge');
	is(slurp_file($subscriber->logfile, $offset) =~ /conflict=delete_missing/ ? 1 : 0,
		$subscriber->pg_version >= 18 ? 1 : 0, 'from 18 on, purging first is logged as a conflict');

	on_subscriber($take_over);
	is(on_subscriber('LOAD $$idempotency$$; SHOW idempotency.purge'), 'on', 'the purge is on after the switch');
};

logical_case 'a publication of inserts only' => sub {
	open_shop();
	on_publisher("CREATE PUBLICATION shop FOR ALL TABLES WITH (publish = 'insert')");
	on_subscriber($prepare);
	subscribe();
	my $token = on_publisher("SELECT token FROM idem_begin('leased', lease => '1h')");
	on_publisher("SELECT idem_finish('leased', token => '$token'), idem_once('reused', ttl => '1 microsecond')");
	pay_and_replicate('paid');
	is(outcome_there('leased'), 'in_progress', 'a finished key stays unfinished');

	my $offset = -s $subscriber->logfile;
	on_publisher("SELECT idem_once('reused')");
	subscriber_logs(qr/ERROR: .*(duplicate key|conflict=insert_exists)/, $offset, 'a reused key stops the subscriber');
};

logical_case 'all tables, to a subscriber without the extension' => sub {
	on_publisher('CREATE TABLE payments (id bigint PRIMARY KEY, key text, amount bigint)');
	on_publisher('CREATE PUBLICATION shop FOR ALL TABLES');
	subscribe();

	my $offset = -s $subscriber->logfile;
	on_publisher("CREATE EXTENSION idempotency; SELECT idem_once('first'); INSERT INTO payments VALUES (1)");
	subscriber_logs(qr/ERROR: .*"idempotency(\.key_store)?" does not exist/, $offset, 'the first key stops it');
	is(on_subscriber('SELECT count(*) FROM payments'), 0, 'and later work does not arrive');
};

logical_case 'a publisher that was restored from a dump' => sub {
	my $dump = PostgreSQL::Test::Utils::tempdir() . '/shop';

	open_shop();
	on_publisher($publish =~ s/\bshop\b/of_schema/r);
	on_publisher('CREATE PUBLICATION of_all FOR ALL TABLES');
	on_publisher('CREATE PUBLICATION shop FOR TABLE payments, idempotency.key_store');
	on_publisher("SELECT pay('before')");
	is(on_publisher($lacking), '', 'every publication has the keys');

	command_ok([ 'pg_dump', '--no-sync', '--format=custom', "--file=$dump", $publisher->connstr('shop') ], 'dump');
	command_ok([ 'pg_restore', '--clean', '--create', '--dbname', $publisher->connstr('postgres'), $dump ], 'restore');
	if ($publisher->pg_version >= 18)
	{
		is(on_publisher($lacking), '', 'from 18 on, every publication keeps the keys');
		on_publisher('ALTER PUBLICATION shop DROP TABLE idempotency.key_store');
	}
	is(on_publisher($lacking), 'shop', 'the one that named the key table lacks it');

	on_subscriber("$prepare SELECT idem_once('before')");
	subscribe();
	pay_and_replicate('unguarded');
	is(outcome_there('unguarded'), 'absent', 'without its key');

	on_publisher($add_keys);
	on_subscriber($copy_keys);
	$subscriber->wait_for_subscription_sync($publisher, 'shop', 'shop');
	pay_and_replicate('repaired');
	is(on_publisher($lacking), '', 'the publication is repaired');
	is(outcome_there($_), 'completed', "the key \"$_\" is there") for qw(before unguarded repaired);
};

subtest 'vacuum of purged keys, and a query on a standby' => sub {
	my $standby = PostgreSQL::Test::Cluster->new('standby');

	$publisher->backup('base');
	$standby->init_from_backup($publisher, 'base', has_streaming => 1);
	$standby->append_conf('postgresql.conf', 'max_standby_streaming_delay = 0');
	$standby->start;

	# Returns what becomes of a transaction on the standby that reads no table.
	my $reader_meets = sub {
		my ($before_vacuum) = @_;
		my $reader = IdemConnection->new($standby->connstr('postgres'));

		$publisher->safe_psql('postgres', "SELECT idem_once('expired', ttl => '1 microsecond')");
		$publisher->wait_for_catchup($standby, 'replay', $publisher->lsn('flush'));
		$reader->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
		$before_vacuum->();
		$publisher->safe_psql('postgres', 'SELECT idem_purge(); VACUUM idempotency.key_store; SELECT pg_switch_wal()');
		$publisher->wait_for_catchup($standby, 'replay', $publisher->lsn('flush'));
		my $answer = $reader->rows_or_error("SELECT 'answered'");
		$reader->hang_up;
		return $answer;
	};

	like($reader_meets->(sub { }), qr/^(40001|lost)$/, 'the query is cancelled');
	like(slurp_file($standby->logfile), qr/due to conflict with recovery/, 'by a conflict with recovery');

	$standby->append_conf('postgresql.conf', 'hot_standby_feedback = on');
	$standby->restart;
	my $has_feedback = 'SELECT count(backend_xmin) = 1 FROM pg_stat_replication';
	is($reader_meets->(sub { wait_for($publisher, $has_feedback, 'the feedback arrives') }),
		'answered', 'hot_standby_feedback prevents that');
};

done_testing();
