# A rolling deployment in the order of docs/operations.md: the released packages and today's share
# one database, before its upgrade and after it.
#
# The services need the caller's own Python and Node.js, so this runs as the caller, on the cluster
# that the environment names.
use strict;
use warnings;

use File::Copy qw(copy);
use HTTP::Tiny;
use IO::Socket::INET;
use IPC::Run;
use Test::More;
use Time::HiRes qw(sleep);

my $releases = $ENV{IDEM_RELEASES} or die 'this test runs under ./run upgrade';
my $old_release = $ENV{IDEM_OLD_RELEASE};
my $is_portable = $ENV{IDEM_EDITION} eq 'portable';

my $TIMEOUT = 180;
my $http = HTTP::Tiny->new(timeout => $TIMEOUT, http_proxy => undef, proxy => undef);
my (%urls, @processes);

END
{
	# The services' exit status is not the test's.
	local $? = 0;
	$_->kill_kill for @processes;
}

sub query
{
	my ($sql) = @_;

	IPC::Run::run([qw(psql -XAtq --set=ON_ERROR_STOP=1)], '<', \$sql, '>', \my $rows) or die "failed: $sql";
	return $rows =~ s/\n\z//r;
}

sub installed_version
{
	return query(
		$is_portable
		? 'SELECT idempotency.portable_version()'
		: "SELECT extversion FROM pg_extension WHERE extname = 'idempotency'");
}

sub start_service
{
	my ($language, $age) = @_;
	my $folder = "$releases/" . ($age eq 'old' ? $old_release : 'new');
	my $port = IO::Socket::INET->new(Listen => 1, LocalAddr => '127.0.0.1')->sockport;
	my $log = "tmp_check/log/rolling_${age}_$language.log";
	my %commands = (node => [ 'node', "$folder/service.mjs" ], python => [ $ENV{IDEM_PYTHON}, "$folder/service.py" ]);

	copy("t/upgrade/services/$_", $folder) or die "could not copy $_: $!" for qw(service.mjs service.py);
	local $ENV{PYTHONPATH} = "$folder/python";
	push @processes, IPC::Run::start([ @{ $commands{$language} }, $port ], '<', '/dev/null', '&>', $log);

	my $url = $urls{"$age $language"} = "http://127.0.0.1:$port";
	for (1 .. 10 * $TIMEOUT)
	{
		return if $http->get($url)->{status} == 404;
		sleep 0.1;
	}
	die "the $age $language service did not start; see $log";
}

sub post
{
	my ($service, $path, %options) = @_;
	return $http->post($urls{$service} . $path, { content => '', %options });
}

sub order
{
	my ($service, $key, $payload) = @_;
	my $response = post(
		$service, '/orders',
		headers => { 'Idempotency-Key' => $key, 'Content-Type' => 'application/json' },
		content => '{"key": "' . ($payload // $key) . '"}');

	return "$response->{status} " . ($response->{headers}{'idempotent-replayed'} // 'false') . " $response->{content}";
}

my (%first_answers, @keys);

# Each service starts work that its twin of the other release repeats or completes.
sub check_services
{
	my ($step) = @_;

	for my $service (sort keys %urls)
	{
		my $twin = $service =~ s/^(old|new)/$1 eq 'old' ? 'new' : 'old'/er;
		my $key = "$step-$service" =~ tr/ /-/r;

		push @keys, $key, "once-$key", "leased-$key";
		like($first_answers{$key} = order($service, $key), qr/^201 false \{"id":/, "$step: $service takes an order");
		like(order($twin, $key, 'other'), qr/^422 /, "$step: $twin refuses another request with its key");
		is(post($_, "/once/once-$key")->{status}, 200, "$step: $_ runs a job") for $service, $twin;
		is(post($service, "/leased/leased-$key?fail")->{status}, 500, "$step: $service leaves a checkpoint");
		is(post($_, "/leased/leased-$key")->{content}, '{"failed":true}', "$step: $_ ends with it") for $twin, $service;
	}
	for my $service (sort keys %urls)
	{
		is_deeply(
			{ map { $_ => order($service, $_) } keys %first_answers },
			{ map { $_ => $first_answers{$_} =~ s/false/true/r } keys %first_answers },
			"$step: $service replays every order so far");
	}
	is(query('SELECT key FROM payments ORDER BY key'), join("\n", sort @keys), "$step: each key has paid once");
	return;
}

query('CREATE ROLE keeper LOGIN; ALTER DATABASE postgres OWNER TO keeper');
local $ENV{PGUSER} = 'keeper';
query($is_portable ? "\\i $releases/$old_release/portable.sql" : "CREATE EXTENSION idempotency VERSION '$old_release'");
query('CREATE TABLE payments (id serial, key text)');
for my $language (qw(node python))
{
	start_service($language, $_) for qw(old new);
}

check_services('before');
is(installed_version(), $old_release, 'the new packages have worked on the old database');

$is_portable ? post('new node', '/install') : query('ALTER EXTENSION idempotency UPDATE');
my $new_release = installed_version();
isnt($new_release, $old_release, 'the database is upgraded');
check_services('after');

is(post($_, '/install')->{status}, 200, "the $_ package can install again") for sort keys %urls;
is(installed_version(), $new_release, 'and changes nothing');

done_testing();
