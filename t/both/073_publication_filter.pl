# A publication that cannot carry an update or a delete of a key refuses it, as for any table.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node);
use Test::More;

my $node = start_node('publisher', init => { allows_streaming => 'logical' }, conf => 'idempotency.purge = off');
my $connection = IdemConnection->new($node->connstr('postgres'));

sub attempt { return $connection->rows_or_error(shift); }

my $token = attempt("SELECT token FROM idem_begin('leased', lease => '1h')");
attempt("SELECT idem_once('completed'), idem_once('expired', ttl => '1 microsecond')");

my %writes = (
	'a finish' => "SELECT idem_finish('leased', token => '$token')",
	'a checkpoint' => "SELECT idem_checkpoint('leased', '1', token => '$token')",
	'a release' => "SELECT idem_release('leased', token => '$token')",
	'a redaction' => "SELECT idem_redact('', 'completed')",
	'the reuse of an expired key' => "SELECT idem_once('expired')",
	'a purge' => 'SELECT idem_purge()');

# The old row of an update lacks this column. Unchecked, the finish would go out as an update of
# a row that the subscriber never got.
attempt('CREATE PUBLICATION finished FOR TABLE idempotency.key_store WHERE (expires_at IS NOT NULL)');
is(attempt($writes{$_}), '42P10', "a filter outside the replica identity refuses $_") for sort keys %writes;

attempt('ALTER PUBLICATION finished SET TABLE idempotency.key_store');
attempt('ALTER TABLE idempotency.key_store REPLICA IDENTITY NOTHING');
is(attempt($writes{$_}), '55000', "having no replica identity refuses $_") for sort keys %writes;

attempt('ALTER TABLE idempotency.key_store REPLICA IDENTITY DEFAULT');
attempt("ALTER PUBLICATION finished SET TABLE idempotency.key_store WHERE (scope = '')");
is(attempt("SELECT outcome FROM idem_finish('leased', token => '$token')"), 'new', 'a filter on the scope works');
is(attempt('SELECT idem_purge()'), 1, 'for the purge too');

$connection->hang_up;
done_testing();
