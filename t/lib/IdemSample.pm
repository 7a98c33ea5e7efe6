# A key in every state, to store before a database is moved or hurt and to check afterwards.
# It needs the objects of create_payments.
package IdemSample;

use strict;
use warnings;

use IdemConnection;
use Test::More;

my $REQUEST = q('{"amount": 100, "rate": 1.50, "tags": ["a", null, true]}');
my $STORED_FIELDS = 'response, response_status, md5(response_body), extract(epoch FROM expires_at), attempt';

# Every byte value, and too random to compress, so that it is stored out of line.
my $LARGE = '(SELECT string_agg(sha256(int4send(n)), NULL ORDER BY n) FROM generate_series(1, 1000) n)';

# The arguments of idem_begin for each completed key, and those of its idem_finish.
my %COMPLETED = (
	'a payment' => [ "'paid', $REQUEST", q('paid', charge('{"key": "paid"}'), response_status => 201) ],
	'a large body in a scope' => [
		q('paid', scope => E'tab\t, line\n, \\\\.', request_body => '\x00ff'),
		qq('paid', '{}', scope => E'tab\\t, line\\n, \\\\.', response_body => $LARGE)
	],
	'SQL NULL' => [ "'nothing'", "'nothing'" ],
	'JSON null and an empty body' => [ "'empty', 'null'", "'empty', 'null', response_body => ''" ]);

# IdemSample->store(connection string)
sub store
{
	my ($class, $connstr) = @_;
	my $db = IdemConnection->new($connstr);
	my $self = bless {}, $class;

	for my $case (sort keys %COMPLETED)
	{
		my ($begin, $finish) = @{ $COMPLETED{$case} };

		$db->query("BEGIN; SELECT idem_begin($begin)");
		$self->{answers}{$case} = $db->query("SELECT $STORED_FIELDS FROM idem_finish($finish); COMMIT");
	}
	$db->query("SELECT idem_once('spent', $REQUEST), idem_once('expired', ttl => '1 microsecond')");

	for ([ leased => '1 day' ], [ overdue => '1 microsecond' ], [ released => '1 day' ])
	{
		my ($key, $lease) = @$_;
		my $token = $db->query("SELECT token FROM idem_begin('$key', $REQUEST, lease => '$lease')");

		$db->query("SELECT idem_checkpoint('$key', to_jsonb($LARGE), token => '$token')");
		$self->{tokens}{$key} = $token;
	}
	$db->query("SELECT idem_release('released', token => '$self->{tokens}{released}')");
	$self->_store_spent_keys($db) if $db->query("SELECT to_regproc('idem_spend')");
	$db->hang_up;
	return $self;
}

# An earlier release has no such keys.
sub _store_spent_keys
{
	my ($self, $db) = @_;

	$self->{tokens}{$_} = $db->query(<<"SQL") for qw(interrupted dropped);
SELECT token FROM idem_begin('$_', $REQUEST, lease => '1 microsecond'),
     idem_extend('$_', '90 days', token => token), idem_spend('$_', token => token, force => true)
SQL
	$db->query("SELECT idem_release('dropped', token => '$self->{tokens}{dropped}')");
	return;
}

sub _finish_with_token
{
	my ($self, $key) = @_;
	return qq(SELECT outcome FROM idem_finish('$key', charge('{"key": "$key"}'), token => '$self->{tokens}{$key}'));
}

# check(connection string, test name). It finishes the open keys, so it works once for each copy.
sub check
{
	my ($self, $connstr, $name) = @_;
	my $db = IdemConnection->new($connstr);
	my $gives = sub {
		my ($sql, $expected, $what) = @_;
		return is($db->rows_or_error($sql), $expected, "$name: $what");
	};

	$gives->("SELECT outcome, $STORED_FIELDS FROM idem_begin($COMPLETED{$_}[0])",
		"replay|$self->{answers}{$_}", "$_ replays")
	  for sort keys %COMPLETED;
	$gives->("SELECT pay('paid', '{}')", 'ID001', 'another request is refused');
	$gives->("SELECT idem_once('spent', $REQUEST), idem_once('expired')",
		'f|t', 'a spent key stays spent, and an expired one is free');

	$gives->("SELECT outcome FROM pay('leased', $REQUEST)", 'in_progress', 'a live lease holds');
	$gives->(q(SELECT idem_finish('leased', charge('{"key": "leased"}'))), 'ID003', 'it needs its token');
	$gives->($self->_finish_with_token('leased'), 'new', 'its token works');
	$gives->($self->_finish_with_token('overdue'), 'new', 'so does that of a lease that has run out');
	$gives->($self->_finish_with_token('released'), 'ID003', 'a released token stays void');
	$gives->(
		qq(BEGIN; SELECT outcome, attempt, checkpoint = to_jsonb($LARGE) FROM idem_begin('released', $REQUEST);
		   SELECT FROM idem_finish('released', charge('{"key": "released"}')); COMMIT),
		'new|2|t', 'a takeover gets the checkpoint');

	if (my $token = $self->{tokens}{interrupted})
	{
		$gives->("SELECT outcome FROM pay('$_', $REQUEST)", 'interrupted', "the spent lease $_ does not run again")
		  for qw(interrupted dropped);
		$gives->("SELECT expires_at > now() + '89 days' FROM idem_finish('interrupted', token => '$token')",
			't', 'its token and its extended ttl work');
		$gives->("SELECT (idem_finish('dropped', token => token)).outcome FROM idem_recover('dropped')",
			'new', 'an operator can finish it');
	}

	$gives->(<<"SQL", 'leased t, overdue t, paid t, released t', 'one payment for each key, named by its replay');
SELECT string_agg(format('%s %s', key, response = jsonb_build_object('payment_id', id)), ', ' ORDER BY key)
FROM payments, pay(key, $REQUEST) WHERE key IN ('leased', 'overdue', 'paid', 'released')
SQL
	$db->hang_up;
	return;
}

1;
