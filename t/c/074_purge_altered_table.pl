# The background purge of a table that has lost its index, or has been given to another role.
use strict;
use warnings;

use IdemTest qw(start_node);
use PurgeTest qw(add_database add_expired stored_keys wait_until_purged wait_for_rounds log_since);
use Test::More;

my $node = start_node('altered', conf => <<'CONF');
idempotency.purge_interval = 20ms
idempotency.purge_batch_size = 100
CONF
add_database($node, 'shop');

sub query { return $node->safe_psql('shop', shift); }
sub warnings { return scalar(() = log_since($node, 0) =~ /WARNING: .*has no index on expires_at/g); }

query("SELECT idem_once('live'); DROP INDEX idempotency.key_store_expiry");
add_expired($node, 'shop', 1000);
wait_until_purged($node, 'shop', 'the purge goes on without the index');
is(stored_keys($node, 'shop'), 1, 'and keeps the live key');
wait_for_rounds($node);
is(warnings(), 1, 'it warns once');

my ($repair) = log_since($node, 0) =~ /HINT: .*(CREATE INDEX .*)/;
query($repair);
is(query("SELECT pg_get_indexdef('idempotency.key_store_expiry'::regclass)"),
	'CREATE INDEX key_store_expiry ON idempotency.key_store USING btree (expires_at)',
	'the hint restores the index');
wait_for_rounds($node);
query('DROP INDEX idempotency.key_store_expiry');
wait_for_rounds($node);
is(warnings(), 2, 'another loss is reported again');

query(<<'SQL');
CREATE ROLE mallory;
GRANT USAGE ON SCHEMA idempotency TO mallory;
GRANT CREATE ON SCHEMA public TO mallory;
ALTER TABLE idempotency.key_store OWNER TO mallory;
SET ROLE mallory;
CREATE TABLE seen (who name);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO public.seen VALUES (current_user); RETURN NULL; END';
CREATE TRIGGER note AFTER DELETE ON idempotency.key_store FOR EACH ROW EXECUTE FUNCTION note();
SQL
add_expired($node, 'shop', 1);
wait_until_purged($node, 'shop', 'a table of another role is purged');
is(query('TABLE seen'), 'mallory', 'and its trigger runs as that role');

my $offset = -s $node->logfile;
query(<<'SQL');
SET ROLE mallory;
CREATE CONSTRAINT TRIGGER later AFTER DELETE ON idempotency.key_store INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION note();
SQL
add_expired($node, 'shop', 1);
$node->wait_for_log(qr/cannot fire deferred trigger within security-restricted operation/, $offset);
is(query('TABLE seen'), 'mallory', 'a deferred trigger, which would run as a superuser, does not run');

done_testing();
