# A logical subscriber takes over from its publisher, under clients that keep retrying.
use strict;
use warnings;

use IdemClients;
use IdemSample;
use IdemTest qw(start_node create_payments);
use Test::More;

# Each side purges when the test says so.
my $publisher = start_node('publisher', init => { allows_streaming => 'logical' },
	conf => "max_connections = 30\nidempotency.purge = off");
my $subscriber = start_node('subscriber', init => { allows_streaming => 1 },
	conf => "max_connections = 30\nidempotency.purge = off");
my $connstr = $publisher->connstr('postgres');
create_payments($_) for $publisher, $subscriber;

sub on_publisher { return $publisher->safe_psql('postgres', shift); }

sub on_subscriber
{
	my ($sql) = @_;

	$publisher->wait_for_catchup('shop');
	return $subscriber->safe_psql('postgres', $sql);
}

# Some keys arrive with the first copy, and the others by the stream.
on_publisher('CREATE PUBLICATION shop FOR TABLE payments, TABLES IN SCHEMA idempotency');
my $clients = IdemClients->start('logical', $connstr);
$clients->await(new => 30);
$subscriber->safe_psql('postgres', "CREATE SUBSCRIPTION shop CONNECTION \$\$$connstr\$\$ PUBLICATION shop");
$subscriber->wait_for_subscription_sync($publisher, 'shop');
my $sample = IdemSample->store($connstr);

on_publisher("SELECT idem_once('reused', ttl => '1 microsecond')");
is(on_subscriber('SELECT idem_purge()'), 2, 'the subscriber purges expired keys before the publisher');
my $reused = on_publisher("SELECT response FROM pay('reused')");
is(on_subscriber("SELECT response FROM idem_lookup('reused')"), $reused, "such a key's next use still arrives");
is(on_publisher('SELECT idem_purge()'), 1, 'the publisher purges a key that the subscriber no longer has');

on_publisher("SELECT idem_once('deleted')");
on_publisher("DELETE FROM idempotency.keys WHERE key = 'deleted'");
is(on_subscriber("SELECT outcome FROM idem_lookup('deleted')"), 'absent', 'a deleted key is deleted there too');

# A clean shutdown waits until the subscriber has everything. Sequences are not replicated.
$clients->await(new => 30);
$publisher->stop('fast');
$subscriber->safe_psql('postgres', <<'SQL');
ALTER SUBSCRIPTION shop DISABLE;
SELECT setval(pg_get_serial_sequence('payments', 'id'), max(id)) FROM payments;
SQL
$clients->redirect($subscriber->connstr('postgres'));
$clients->await(new => 50);
$clients->stop_and_check($subscriber, qw(lost 57P01));
$sample->check($subscriber->connstr('postgres'), 'on the subscriber');

# Where the promise ends: locks are not replicated, so two servers that take writes don't agree.
$publisher->start;
is($_->safe_psql('postgres', "SELECT outcome FROM pay('on both')"), 'new', 'a key is new on the ' . $_->name)
  for $publisher, $subscriber;

done_testing();
