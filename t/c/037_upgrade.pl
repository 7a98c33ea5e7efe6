# pg_upgrade. The old server is of the same version, unless IDEM_OLD_BINDIR names the programs of
# an older one that has the extension, as ./run upgrade does.
use strict;
use warnings;

use Cwd qw(abs_path);
use IdemClients;
use IdemGrants qw(@SCHEMAS create_roles create_shop as_role check_grants);
use IdemSample;
use IdemTest qw(start_node create_payments require_old_releases);
use IPC::Run;
use List::Util qw(first);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

require_old_releases();

# The default for checksums differs between versions, and the two clusters must agree.
my %init = (extra => [qw(--encoding=UTF8 --no-locale --data-checksums)]);

my $conf = "shared_preload_libraries = idempotency\nlog_min_messages = debug1\n";

my $new = PostgreSQL::Test::Cluster->new('new');
$new->init(%init);
$new->append_conf('postgresql.conf', $conf);

my $old_bindir = $ENV{IDEM_OLD_BINDIR} // first { -x "$_/pg_upgrade" } split /:/, $ENV{PATH};
my ($old, $clients, %samples);
{
	local $ENV{PATH} = "$old_bindir:$ENV{PATH}";

	$old = start_node('old', init => \%init, conf => $conf);
	create_payments($old);
	create_roles($old);
	for my $schema (@SCHEMAS)
	{
		create_shop($old, "shop_$schema", $schema);
		$samples{$schema} = IdemSample->store(as_role($old, "shop_$schema", 'app'));
	}
	$old->safe_psql('postgres', "CREATE DATABASE $_ OWNER keeper") for qw(outdated self_installed);
	$old->safe_psql('self_installed', 'SET ROLE keeper; CREATE EXTENSION idempotency');
	$old->safe_psql('outdated', <<'SQL');
CREATE EXTENSION idempotency VERSION '0.1.0';
SET ROLE keeper;
GRANT SELECT ON idempotency.key_store TO auditor;
SELECT idem_once('spent');
SQL
	note 'upgrading from ', $old->safe_psql('postgres', 'SHOW server_version');

	$clients = IdemClients->start('upgrade', $old->connstr('postgres'));
	$clients->await(new => 50);

	# They can't get in early: pg_upgrade runs both servers on a port of its own.
	$clients->redirect($new->connstr('postgres'));
	$old->stop;
}

my @upgrade = (
	'pg_upgrade', '--no-sync', '--retain',
	'--socketdir' => $new->host,
	'--old-bindir' => $old_bindir,
	'--old-datadir' => abs_path($old->data_dir),
	'--new-datadir' => abs_path($new->data_dir));

# It leaves a script in its current directory.
IPC::Run::run(\@upgrade, init => sub { chdir $new->basedir or die "could not change directory: $!" })
  or die 'pg_upgrade failed';

# A purge while pg_upgrade has the servers up would write behind its back.
my $worker_start = qr/starting background worker process "idempotency/;
my ($upgrade_log) = glob $new->data_dir . '/pg_upgrade_output.d/*/log/pg_upgrade_server.log';
ok(slurp_file($old->logfile) =~ $worker_start, 'the preloaded worker starts with the server');
ok(slurp_file($upgrade_log) !~ $worker_start, 'but not under pg_upgrade');

$new->start;
note 'upgraded to ', $new->safe_psql('postgres', 'SHOW server_version');
$clients->await(new => 50);
$clients->stop_and_check($new, qw(lost 57P01));

for my $schema (@SCHEMAS)
{
	my $database = "shop_$schema";

	check_grants($new, $database, "schema $schema");
	$samples{$schema}->check(as_role($new, $database, 'app'), "schema $schema");
	command_like([ 'pg_dump', '--data-only', as_role($new, $database, 'keeper') ],
		qr/^COPY idempotency\.key_store .*\n(?:(?!\\\.).*\n)*.*\bspent\t/m, "schema $schema: dumps still hold the keys");
}

is($new->safe_psql('outdated', "ALTER EXTENSION idempotency UPDATE; SELECT idem_once('spent'), leased FROM idem_health()"),
	'f|0', 'an older version of the extension is carried over, and is updated afterwards');
command_like([ 'pg_dump', '--schema-only', $new->connstr('outdated') ],
	qr/^GRANT SELECT ON TABLE idempotency\.key_store TO auditor;/m, 'and dumps still hold its grants');

# PostgreSQL does not carry over who owns an extension.
is($new->safe_psql('self_installed', "SELECT extowner::regrole::text = current_user FROM pg_extension WHERE extname = 'idempotency'"),
	't', "an extension that the owner installed is now a superuser's");

done_testing();
