# The script with which every package installs. It takes the C edition where the server has it, which
# here is where that edition is under test.
use strict;
use warnings;

use IdemTest qw(portable_script wait_for);
use PortableTest qw(start_host as_role error_of connect_as);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_host('installer');
my $script = (run_command([ './run', 'installer' ]))[0] . "\n";
my ($version) = $script =~ /\A-- Installs idempotency ([0-9.]+), /;
my $edition = $node->safe_psql('shop', "SELECT true FROM pg_available_extensions WHERE name = 'idempotency'") ? 'c' : 'portable';
my $superuser = $node->safe_psql('shop', 'SELECT user');
my $SLOT = "decode('', 'hex')";
my $INSTALLED = <<'SQL';
SELECT CASE WHEN probin IS NULL THEN 'portable' ELSE 'c' END, nspname
FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace WHERE proname = 'idem_begin';
SQL

sub naming
{
	my $digits = unpack 'H*', shift;
	return $script =~ s/\Q$SLOT\E/decode('$digits', 'hex')/r;
}

# The output of commands that admin runs and rolls back.
sub trial
{
	my ($sql) = @_;
	return as_role($node, 'admin', "BEGIN; $sql; ROLLBACK");
}

is(scalar(() = $script =~ /\Q$SLOT\E/g), 1, 'the script has one place for a schema');
is_deeply([ $script =~ /^(\s*\\.*|.*(?:[?%\t]|(?<![:\w]):[\w\$]|\\:|\$\{).*)$/mg ],
	[], 'it has no psql command and no placeholder');

# Spring's ScriptUtils knows backslashes and plain quotes. Outside them it drops comments and folds lines.
my $quoted = qr/\\.|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"/s;
is_deeply([ grep { s/$quoted//gr =~ m{['"]|--|/\*} } split /\n/, $script =~ s/\A.*//r ],
	[], 'every quote ends on its line, and no comment is left');
is_deeply([ $script =~ /^(.*'\s*\n\s*'.*)$/mg ], [], 'no literal continues on the next line');
my $folded = $script =~ s/\A.*//r =~ s{($quoted)|\s+}{$1 // ' '}ger;
is(trial("$folded $INSTALLED SELECT idem_once('k'), idem_once('k')"), "$edition|public\nt|f", 'it installs on one line');

is(trial("CREATE SCHEMA t1; SET search_path = t1, public, pg_temp; $script DROP SCHEMA t1; $INSTALLED SHOW search_path"),
	"$edition|public\nt1, public, pg_temp", 'it takes the last schema of the path, and leaves the path as it was');
$node->safe_psql('shop', 'CREATE SCHEMA closed; GRANT USAGE ON SCHEMA closed TO PUBLIC');
is(trial("SET search_path = public, closed; $script $INSTALLED"), "$edition|public", 'but none in which it may not create');
is(trial("CREATE SCHEMA idempotency; SET search_path = public, idempotency; SET client_min_messages = error; $script $INSTALLED"),
	"$edition|public", 'nor the schema of the keys');
like(error_of($node, 'admin', "SET search_path = ''; $script"), qr/3F000: no schema has been selected/, 'it needs a schema');

# Default privileges give anon every new schema.
for my $schema (q{Keys of all; é}, 'idempotency')
{
	is( trial(naming($schema) . naming('second') . $INSTALLED
			  . "SELECT nspname, has_schema_privilege('anon', oid, 'USAGE') FROM pg_namespace WHERE nspname ~ '^(Keys|idem|second)' ORDER BY 1"),
		"$edition|$schema\n" . ($schema eq 'idempotency' ? '' : "$schema|t\n") . 'idempotency|f',
		"the first schema to be named is created and keeps the functions: $schema");
}
like(error_of($node, 'admin', naming('x' x 64)), qr/42622/, 'a name that would be cut is refused');

# PostgreSQL creates no extension in a schema with quotes in its name.
my $awkward = q{it's "$installer$" \ $portable$};
is(trial(naming($_) . $INSTALLED), "portable|$_", "the schema $_ gets the portable edition") for $awkward, 'a\\b', 'a--b';
is(trial(portable_script() . 'DROP SCHEMA public CASCADE;' . naming('second') . $INSTALLED),
	'portable|second', 'a portable edition gets its dropped functions back');

$node->safe_psql('postgres', 'CREATE SCHEMA idempotency AUTHORIZATION app; GRANT CREATE ON SCHEMA public TO app');
is(as_role($node, 'app', "$script $INSTALLED", 'postgres'),
	'portable|public', 'a role that may create no extension gets the portable edition');

my $file = PostgreSQL::Test::Utils::tempdir() . '/installer.sql';
append_to_file($file, $script);
my @instances = map { connect_as($node, 'admin') } 1 .. 2;
$instances[0]->query("BEGIN;\n\\i $file\nGRANT USAGE ON SCHEMA idempotency TO app");
$instances[1]->ask("\\i $file\n");
wait_for($node, 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted', 'a second caller waits for the first');
$instances[0]->query('COMMIT');
is(eval { $instances[1]->answer } // $@, '', 'and then passes');
$_->hang_up for @instances;
is(error_of($node, 'app', "$script SELECT idem_once('k')"), '', 'a role with only the grant can run it too');

if ($edition eq 'c')
{
	$node->safe_psql('shop', "UPDATE pg_extension SET extversion = '0.3.0' WHERE extname = 'idempotency'");
	like(error_of($node, 'admin', $script), qr/\AWARNING: .*keeps version 0.3.0 .*\nHINT: .*ALTER EXTENSION[^\n]*\z/,
		'an older extension is left alone, with a warning');

	as_role($node, 'admin', 'DROP EXTENSION idempotency');
	is(trial(($script =~ s/\Q$version\E/10.0.0/gr) . $INSTALLED), 'portable|public', 'a library older than the script is not used');
	as_role($node, 'admin', portable_script());
}

my $FUNCTIONS = "SELECT string_agg(xmin::text, ' ' ORDER BY oid) FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace";
for my $installed ($version, '0.10.0', '0.3.0')
{
	my $is_older = $installed eq '0.3.0';

	as_role($node, 'admin', "CREATE OR REPLACE FUNCTION idempotency.portable_version() RETURNS text RETURN '$installed'");
	my $before = as_role($node, 'admin', $FUNCTIONS);
	like(error_of($node, $_, $script),
		$is_older ? qr/\AWARNING: .*keeps version 0.3.0 .*\nHINT: .*role admin[^\n]*\z/ : qr/\A\z/,
		"on $installed, $_ is warned only of an older version")
	  for 'app', $superuser, $is_older ? () : 'admin';
	is(as_role($node, 'admin', $FUNCTIONS), $before, 'and nothing changes');
}
is(as_role($node, 'admin', "CREATE SCHEMA t2; SET search_path = t2; $script $INSTALLED SELECT idempotency.portable_version()"),
	"portable|public\n$version", 'its installer upgrades an older portable edition where it is, from any tenant');

done_testing();
