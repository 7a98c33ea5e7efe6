# A begin that finds no row looks again under the key's lock, exactly if the key's write stamp has
# moved since before its first look. Without that second look it could miss a row, and answer new.
#
# Nothing can hold a backend between its look and its lock. So the test holds it just before the
# look, writes another key that shares the stamp, and counts the scans of the primary key.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node);
use Test::More;

my $INDEX = 'idempotency.key_store_pkey';

my $node = start_node('write_stamp', conf => 'idempotency.purge = off');
my ($reader, $writer) = map { IdemConnection->new($node->connstr('postgres')) } 1 .. 2;

# Sessions of two versions share the stamps, so this choice of a stamp is final.
sub stamp_of { my ($key) = @_; return "hashtextextended($key, hashtextextended('', 0)) & 1023"; }

my @twins = split /\n/,
  $writer->query('SELECT n FROM generate_series(1, 100000) n WHERE ' . stamp_of('n::text') . ' = ' . stamp_of("'k'"));

# How often the reader's call looks for a new key, if the writer's statement comes in between.
sub looks
{
	my ($call, $statement) = @_;
	my $scans = "SELECT pg_stat_get_xact_numscans('$INDEX'::regclass)";

	# This locks the index, and moves nothing.
	$writer->query("BEGIN; ALTER INDEX $INDEX SET TABLESPACE pg_default");
	my $before = $reader->query("BEGIN; $scans");
	$reader->ask("SELECT $call" =~ s/KEY/shift @twins/er);
	$node->poll_query_until('postgres', "SELECT count(*) = 1 FROM pg_locks WHERE relation = '$INDEX'::regclass AND NOT granted")
	  or die 'the reader does not wait';
	$writer->query("$statement; COMMIT");
	$reader->answer;
	return $reader->query("$scans; ROLLBACK") - $before;
}

for my $call ("idem_begin('KEY')", "idem_begin('KEY', lease => '1h')", "idem_once('KEY')")
{
	my $twin = shift @twins;

	is(looks($call, "SELECT idem_once('other $twin')"), 1, "$call looks once if another stamp moved");
	is(looks($call, "SELECT idem_once('$twin')"), 2, "$call looks again if its own moved");
}

my $lease = "SELECT token FROM idem_begin('KEY', lease => '1h')";
my $abandon = "SELECT idem_begin('KEY', lease => '1us')";
my $complete = "SELECT idem_once('KEY')";

# Each way to write a key, after what it needs.
for my $case (
	[ 'a finish', "SELECT idem_begin('KEY'); SELECT idem_finish('KEY')" ],
	[ 'a lease', $lease ],
	[ 'a takeover', $lease, $abandon ],
	[ 'a checkpoint', "SELECT idem_checkpoint('KEY', '1', token => 'TOKEN')", $lease ],
	[ 'the finish of a lease', "SELECT idem_finish('KEY', token => 'TOKEN')", $lease ],
	[ 'the release of a lease', "SELECT idem_release('KEY', token => 'TOKEN')", $lease ],
	[ 'a recovery', "SELECT idem_recover('KEY')", $abandon ],
	[ 'a redaction', "SELECT idem_redact('', 'KEY')", $complete ],
	[ 'the reuse of an expired key', $complete, "SELECT idem_once('KEY', ttl => '1us')" ])
{
	my $twin = shift @twins;
	my ($name, $statement, $preparation) = map { s/KEY/$twin/gr } @$case;
	my $token = $preparation && $writer->query($preparation);

	is(looks("idem_begin('KEY')", $statement =~ s/TOKEN/$token/r), 2, "$name moves the stamp");
}

my $replay = $complete =~ s/KEY/shift @twins/er;
$writer->query($replay);
is(looks("idem_begin('KEY')", $replay), 1, 'a replay does not');

$_->hang_up for $reader, $writer;
done_testing();
