# Random steps for the model test, and their SQL.
package IdemModel::Steps;

use strict;
use warnings;

use Exporter 'import';
use List::Util qw(pairmap);

our @EXPORT_OK = qw(random_step step_sql $SETUP_SQL);

# Few keys, so that clients meet. The first two share a scope. The last two would be one key if
# names were joined by a colon.
my @KEYS = ('/k', '/c', 'a:b/c', 'a/b:c');

# Requests with one identity are the same request.
my @REQUESTS = (
	({ identity => 'usual', json => '{"a": 1, "b": 2}' }) x 12,
	({ identity => 'usual', json => '{"b":2,"a":1.0}' }) x 4,
	{ identity => 'other', json => '{"a": 1, "b": 3}' },
	{ identity => 'none' });
my $WITH_BODY = { identity => 'body', json => '{"a": 1, "b": 2}', body => 'x' };

our $SETUP_SQL = <<'SQL';
CREATE FUNCTION days(t timestamptz) RETURNS integer LANGUAGE sql
RETURN extract(epoch FROM t - clock_timestamp()) / 86400;

CREATE FUNCTION shown(r idem_result) RETURNS text LANGUAGE sql
RETURN format('%s|%s|%s|%s|%s|%s|%s|%s|%s', (r).outcome, (r).response, (r).response_status,
              encode((r).response_body, 'escape'), days((r).expires_at), (r).attempt, (r).token,
              days((r).lease_expires_at), (r).checkpoint);

CREATE FUNCTION handle(jsonb) RETURNS jsonb LANGUAGE sql RETURN '"handled"'::jsonb;
CREATE FUNCTION refuse(jsonb) RETURNS jsonb LANGUAGE plpgsql AS 'BEGIN RAISE ''refused''; END';

CREATE TABLE stats_at_start AS SELECT * FROM idem_stats();
SQL

sub pick { my @choices = @_; return $choices[ rand @choices ]; }
sub weighted { my @weights = @_; return pick(pairmap { ($a) x $b } @weights); }
sub sometimes { my ($chance, @choices) = @_; return rand() < $chance ? pick(@choices) : undef; }

# Spans are in days. One of 0 is over before the next step.
sub random_request
{
	return (
		request => pick(@REQUESTS),
		ttl => pick(0, 0, 0, 0, 0, 10, 20, undef),
		issued_at => sometimes(0.1, -30, -10, -5, 5, 30));
}

sub random_arguments
{
	my ($action, $number) = @_;
	my $random_response = sub {
		response => {
			response => sometimes(0.8, $number, $number, 'null'),
			status => sometimes(0.5, $number),
			body => sometimes(0.5, "body$number")
		};
	};
	my %arguments = (
		begin => sub {
			random_request(),
			  wait => sometimes(0.3, 0, 1, 1),
			  lease => sometimes(0.5, 0, 0, 3),
			  rand() < 0.03 ? (request => $WITH_BODY) : ();
		},
		once => \&random_request,
		call => sub {
			random_request(), wait => sometimes(0.3, 0, 1), handler => weighted(handle => 5, refuse => 1);
		},
		finish => $random_response,
		redact => $random_response,
		recover => sub { lease => pick(0, 3, undef) },
		checkpoint => sub { checkpoint => sometimes(0.6, $number), lease => sometimes(0.5, 0, 4) },
		spend => sub { force => sometimes(0.8, 'true') },
		extend => sub { ttl => pick(5, 15, 25) },
		purge => sub { max_keys => sometimes(0.3, 1, 2) },
		start => sub { isolation => pick('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE') });

	return $arguments{$action} ? $arguments{$action}->() : ();
}

# Most owners' calls name a key that the client may own, or few would get anywhere.
sub random_ownership
{
	my ($model, $tx, $tokens) = @_;
	my $frame = $tx ? $tx->{frames}[-1] : {};
	my @own = map { sort keys %{ $_ // {} } } @$frame{qw(claims claims wrote)};
	my @leased = grep { $model->lease_on($_) } @KEYS;
	my $key = pick(@KEYS);

	return (key => pick(@own)) if @own && rand() < 0.7;
	if (@leased && rand() < 0.7)
	{
		$key = pick(@leased);
		return (key => $key, token => $model->lease_on($key));
	}
	return (key => $key, token => sometimes(0.8, 'unknown', (@{ $tokens->{$key} // [] }) x 2));
}

sub random_action
{
	my ($model, $tx) = @_;
	my $depth = $tx ? $#{ $tx->{frames} } : 0;
	my $claims = $tx ? keys %{ $tx->{frames}[-1]{claims} } : 0;
	my @calls = (
		begin => 20, once => 4, call => 4, finish => 6 + 10 * $claims, checkpoint => 4,
		release => 5 + 3 * $claims, lookup => 5, purge => 3, delete => 4, list => 1, stats => 1,
		recover => 4, redact => 4, holder => 2 + 15 * $model->prepared, health => 2,
		spend => 6, forget => 3, extend => 3);

	return weighted(@calls, start => 60, vacuum => 1, end_prepared => 20 * $model->prepared)
	  unless $tx;
	return weighted(rollback => 1, rollback_to => $depth ? 9 : 0) if $tx->{failed};
	return weighted(
		@calls,
		savepoint => $depth ? 8 : 30,
		($depth ? (rollback_to => 5, release_savepoint => 6) : ()),
		commit => $claims ? 1 : 10,
		prepare => $claims || $model->written_keys ? 3 : 0,
		rollback => 2,
		disconnect => rand() < 0.3 ? 1 : 0);
}

# $tokens lists, for each key, the names of all the tokens that it has had.
sub random_step
{
	my ($model, $client, $number, $tokens) = @_;
	my $tx = $model->transaction_of($client);
	my $action = random_action($model, $tx);
	my %step = (client => $client, number => $number, action => $action,
		random_arguments($action, $number));

	if ($action =~ /^(?:begin|once|call|lookup|delete)$/)
	{
		$step{key} = pick(@KEYS);
		$step{short} = $model->has_short_way && $action eq 'begin' && $number % 4 && !$step{issued_at};
	}
	elsif ($action eq 'redact' && rand() < 0.4)
	{
		$step{scope} = pick('', '', 'a');
	}
	elsif ($action =~ /^(?:recover|redact|holder)$/)
	{
		$step{key} = pick(@KEYS, ($model->written_keys) x 4);
	}
	elsif ($action =~ /^(?:finish|checkpoint|release|spend|forget|extend)$/)
	{
		%step = (%step, random_ownership($model, $tx, $tokens));
	}
	elsif ($action =~ /savepoint|rollback_to/)
	{
		my $depth = $#{ $tx->{frames} };

		$step{depth} = $action eq 'savepoint' ? $depth + 1 : pick($depth, 1 .. $depth);
	}
	elsif ($action eq 'end_prepared')
	{
		@step{qw(action prepared)} = (pick(qw(commit commit rollback)), pick($model->prepared));
	}
	return \%step;
}

sub span { my ($days) = @_; return defined $days ? ($days ? "$days days" : '1us') : undef; }

sub call_sql
{
	my ($step, $uuids) = @_;
	my ($scope, $key) = split m{/}, $step->{key} // ($step->{scope} // '') . '/';
	my ($request, $response) = map { $_ // {} } @$step{qw(request response)};
	my @arguments = pairmap { defined $b ? "$a => '$b'" : () } (
		key => $key || undef,
		scope => $step->{action} eq 'redact' ? $scope : $scope || undef,
		request => $request->{json},
		request_body => $request->{body},
		response => $response->{response},
		response_status => $response->{status},
		response_body => $response->{body},
		token => $uuids->{ $step->{token} // '' },
		(map { $_ => span($step->{$_}) } qw(ttl lease wait)),
		%$step{qw(handler checkpoint max_keys force)});

	push @arguments, "issued_at => statement_timestamp() + '$step->{issued_at} days'"
	  if $step->{issued_at};
	return "idem_$step->{action}(" . join(', ', @arguments) . ')';
}

sub short_call_sql
{
	my ($step) = @_;
	my ($scope, $key) = split m{/}, $step->{key};
	my @values = ($key, @{ $step->{request} }{qw(json body)}, $scope, map { span($step->{$_}) } qw(ttl wait));
	my ($function, $lease) = defined $step->{lease} ? ('lease', ", '" . span($step->{lease}) . "'") : ('begin', '');

	return sprintf "idempotency.short_$function(current_user, %s, idempotency.fingerprint(%s, %s), %s, %s, %s$lease)",
	  map { defined $_ ? "'$_'" : 'NULL' } @values;
}

# $uuids maps the model's names of tokens to the server's tokens.
sub step_sql
{
	my ($step, $uuids) = @_;
	my $action = $step->{action};
	my ($depth, $isolation, $key) = map { $_ // '' } @$step{qw(depth isolation key)};
	my $prepared = $step->{prepared} ? " PREPARED '$step->{prepared}'" : '';
	my %statements = (
		start => "BEGIN ISOLATION LEVEL $isolation",
		savepoint => "SAVEPOINT s$depth",
		release_savepoint => "RELEASE s$depth",
		rollback_to => "ROLLBACK TO s$depth",
		commit => "COMMIT$prepared",
		rollback => "ROLLBACK$prepared",
		prepare => "PREPARE TRANSACTION 'prepared$step->{number}'",
		disconnect => '-- the client is killed',
		vacuum => 'VACUUM idempotency.key_store',
		delete => "DELETE FROM idempotency.keys WHERE scope || '/' || key = '$key' RETURNING 'deleted'",
		list => q{SELECT string_agg(scope || '/' || key || '=' || shown((status, response, }
		  . q{response_status, response_body, expires_at, attempt, NULL, lease_expires_at, checkpoint)), }
		  . q{' ' ORDER BY scope || '/' || key) FROM idempotency.keys},
		health => q{SELECT leased, abandoned, oldest_abandoned >= '0', purge_lag > '0', total_bytes > 0 }
		  . 'FROM idem_health()',
		stats => 'SELECT '
		  . join(', ', map { "s.$_ - z.$_" }
			  qw(new replayed in_progress mismatched taken_over expired_reused purged))
		  . ' FROM idem_stats() s, stats_at_start z');

	return $statements{$action} if $statements{$action};
	my $call = $step->{short} ? short_call_sql($step) : call_sql($step, $uuids);
	return "SELECT days($call)" if $action eq 'checkpoint';
	return "SELECT extract(day FROM $call)" if $action eq 'extend';
	return $action =~ /^(?:once|release|spend|forget|purge|redact|holder)$/ ? "SELECT $call" : "SELECT shown($call)";
}

1;
