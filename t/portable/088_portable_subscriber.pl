# A logical subscriber that has the portable edition applies claims, and takes over with the keys.
use strict;
use warnings;

use IdemTest qw(portable_script wait_for);
use PortableTest qw(start_host as_role store_keys check_keys);
use Test::More;

my $publisher = start_host('publisher', init => { allows_streaming => 'logical' });
my $subscriber = start_host('subscriber');

as_role($_, 'admin', portable_script() . 'GRANT USAGE ON SCHEMA idempotency TO app') for $publisher, $subscriber;
as_role($publisher, 'admin', 'CREATE PUBLICATION keys FOR TABLE idempotency.key_store');

# From PostgreSQL 16 on, this applies rows as the table's owner, and then no trigger may be deferred.
my $source = $publisher->connstr . ' dbname=shop';
$subscriber->safe_psql('shop', "CREATE SUBSCRIPTION keys CONNECTION '$source' PUBLICATION keys");
wait_for($subscriber, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel", 'the subscription is ready', 'shop');

my $token = store_keys($publisher, 'shop');
wait_for($subscriber, 'SELECT count(*) = 103 FROM idempotency.keys', 'the keys arrive', 'shop');
$subscriber->safe_psql('shop', 'DROP SUBSCRIPTION keys');
check_keys($subscriber, 'shop', $token, 'on the subscriber');

done_testing();
