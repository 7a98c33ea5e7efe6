# The SQL in the pages for operators does what they say, for the roles that they name.
use strict;
use warnings;

use CPAN::Meta::YAML;
use IdemConnection;
use IdemTest qw(start_node);
use Markdown qw(sql_blocks);
use PostgreSQL::Test::Utils;
use PurgeTest qw(add_expired);
use Test::More;

my $node = start_node('operations', conf => 'idempotency.purge = off', edition => 'none');
$node->safe_psql('postgres', 'CREATE ROLE owner IN ROLE pg_monitor; CREATE ROLE app; CREATE ROLE backup');
$node->safe_psql('postgres', 'CREATE DATABASE shop OWNER owner');

my %blocks;
push @{ $blocks{ $_->{heading} } }, $_->{sql}
  for map { sql_blocks("docs/$_.md") } qw(installing operations monitoring troubleshooting backups);

sub query { return $node->safe_psql('shop', shift); }

# Runs the blocks under a heading, and compares all their output.
sub section_gives
{
	my ($heading, $role, $expected) = @_;
	my $blocks = delete $blocks{$heading} or die "no SQL under \"$heading\"";

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like(query("SET ROLE $role; @$blocks"), qr/\A$expected\z/, $heading);
}

section_gives('In a database', 'owner', '');
is(query("SET ROLE app; SELECT outcome FROM idem_lookup('key')"), 'absent', 'the application may use keys');
section_gives('Upgrading', 'owner', '');

add_expired($node, 'shop', 3);
section_gives('The purge', 'NONE', '3');

# A completed key with a replay and a mismatch, a key abandoned 2 hours ago, and one expired for 5.
my $order = q{'order-1', '{"amount": 100}', scope => 'acme'};
add_expired($node, 'shop', 1);
query(<<"SQL");
BEGIN;
SELECT idem_begin($order), idem_finish('order-1', '"personal"', scope => 'acme');
COMMIT;
SELECT idem_once($order);
SELECT idem_begin('order-3', scope => 'acme', lease => '1 microsecond');
UPDATE idempotency.key_store SET lease_expires_at = now() - interval '2h' WHERE key = 'order-3';
UPDATE idempotency.key_store SET expires_at = now() - interval '5h' WHERE key = 'old-1';
SQL
$node->psql('shop', q{SELECT idem_once('order-1', '{"amount": "100"}', scope => 'acme')});

section_gives('Choosing a ttl', 'owner', qr/00:[\d:.]+\|0/);
section_gives('Disk space', 'owner', qr/\d+ kB\|\d+\|\d+\|/);
section_gives('Autovacuum', 'NONE', '');
section_gives('Monitoring', 'pg_monitor', qr/1\|02:[\d:.]+\|05:[\d:.]+\|\d{5,}\n0\|1\|0\|0/);

subtest 'the query for postgres_exporter' => sub {
	my $exported = CPAN::Meta::YAML->read_string(slurp_file('examples/monitoring/queries.yaml'))->[0]{idempotency};
	my @metrics = map { keys %$_ } @{ $exported->{metrics} };
	my %value = split /[|\n]/,
	  query("SET ROLE pg_monitor; SELECT key, value FROM ($exported->{query}) metrics, json_each_text(to_json(metrics))");

	is_deeply([ sort keys %value ], [ sort @metrics ], 'every column is a metric');
	is(delete $value{datname}, 'shop', 'the label');
	like($value{$_}, qr/\A[\d.]+\z/, "$_ is a number") for sort keys %value;
	is(int($value{oldest_abandoned_seconds} / 3600), 2, 'the age of the abandoned key');
	is(int($value{purge_lag_seconds} / 3600), 5, 'the lag of the purge');
	is($value{mismatched_total}, 1, 'the mismatch');

	my @alerted = slurp_file('docs/monitoring.md') =~ /\bidempotency_(\w+)/g or die 'the page has no alerts';
	is_deeply([ grep { !exists $value{$_} } @alerted ], [], "the page's alerts name only these metrics");
};

my $holder = IdemConnection->new($node->connstr('shop'));
my $pid = $holder->query("BEGIN; SELECT pg_backend_pid() FROM idem_begin('order-2', scope => 'acme')");
section_gives('A key stays in_progress', 'owner', qr/$pid\|[^|]*\|idle in transaction\|00:[\d:.]+/);
$holder->query('ROLLBACK');
$holder->hang_up;

section_gives('Looking at a key', 'owner', qr/completed\|"personal"\|1/);
section_gives('A retry gets ID001', 'owner', qr/\d{4}-.*\nreplay/);
section_gives('Finishing an abandoned key', 'owner', qr/acme\|order-3\|1\|\nnew/);
is(query("SELECT outcome, response FROM idem_begin('order-3', scope => 'acme')"),
	'replay|{"charge_id": 7}', "the client's late retry replays");

query("SELECT idem_spend('order-4', 'acme', token) FROM idem_begin('order-4', scope => 'acme', lease => '1 microsecond')");
section_gives('Answering an interrupted key', 'owner', qr/acme\|order-4\|\d{4}-.*\nnew/);
is(query("SELECT outcome, response_status, encode(response_body, 'escape') FROM idem_begin('order-4', scope => 'acme')"),
	'replay|201|{"id": 7}', 'a retry gets that answer');

section_gives("Erasing a customer's data", 'owner', '3');
is(query("SELECT outcome, response_status, response FROM idem_begin($order)"),
	'replay|410|{"error": "erased"}', 'a retry gets the replacement');

section_gives('Forgetting a key', 'owner', '');
is(query("SELECT idem_once($order)"), 't', 'a forgotten key runs again');

section_gives('Taking a dump', 'owner', '');
command_like([ 'pg_dump', '--role=backup', $node->connstr('shop') ], qr/\torder-1\tacme\t/, 'the role dumps the keys');
section_gives('With --clean, when a superuser owns the extension', 'owner', '1');
is(query('SELECT count(*) FROM idempotency.key_store'), 0, 'the key table is empty');

is_deeply(\%blocks, {}, 'every block has run');

done_testing();
