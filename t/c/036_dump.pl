# The database's owner dumps it, and a superuser restores it on another server.
use strict;
use warnings;

use IdemConnection;
use IdemGrants qw(@SCHEMAS create_roles create_shop as_role check_grants);
use IdemSample;
use IdemTest qw(start_node);
use PostgreSQL::Test::Utils;
use Test::More;

my ($source, $target) = map { start_node($_) } qw(source target);
my $directory = PostgreSQL::Test::Utils::tempdir();
create_roles($_) for $source, $target;

my %restore_command = (
	plain => [qw(psql --no-psqlrc --quiet --set=ON_ERROR_STOP=1 --file)],
	custom => [qw(pg_restore --exit-on-error --jobs=4)]);

# Neither program may warn: a grant that fails is only a warning. Returns the new database.
sub dump_and_restore
{
	my ($connstr, $format, $name) = @_;
	my $copy = $name =~ s/\W+/_/gr;
	my $file = "$directory/$copy";

	command_checks_all([ 'pg_dump', '--no-sync', "--format=$format", "--file=$file", $connstr ],
		0, [], [qr/\A\z/], "$name: dump");
	$target->safe_psql('postgres', qq(CREATE DATABASE "$copy" OWNER keeper));
	command_checks_all([ @{ $restore_command{$format} }, $file, '--dbname', $target->connstr($copy) ],
		0, [], [qr/\A\z/], "$name: restore");
	return $copy;
}

for my $schema (@SCHEMAS)
{
	my $database = "shop_$schema";

	create_shop($source, $database, $schema);
	my $sample = IdemSample->store(as_role($source, $database, 'app'));

	for my $format (qw(plain custom))
	{
		my $name = "schema $schema, $format";
		my $copy = dump_and_restore(as_role($source, $database, 'keeper'), $format, $name);

		is($target->safe_psql($copy, "SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'idempotency'"),
			$schema, "$name: the extension is in its schema");
		check_grants($target, $copy, $name);
		$sample->check(as_role($target, $copy, 'app'), $name);
	}
}

# Where the promise ends: a dump of chosen schemas holds the keys only if it names the extension.
my @dump_of_public = ('pg_dump', '--data-only', '--schema=public', $source->connstr('shop_public'));
command_like(\@dump_of_public, qr/\A(?!.*key_store).*^COPY public\.payments /ms, 'a dump of one schema has no keys');
command_like([ @dump_of_public, '--schema=idempotency' ], qr/\A(?!.*key_store)/s, 'even if it names theirs');
command_like([ @dump_of_public, '--extension=idempotency' ], qr/^COPY idempotency\.key_store /m, 'but the extension brings them');

# In Unicode escapes, so that no client converts them. The two member names of the request sort one
# way by their length in UTF-8, which is how jsonb orders them, and the other way in the encoding.
for ([ LATIN1 => '\00e9\00df', 'abc' ], [ EUC_KR => '\d55c\ae00', 'abcde' ])
{
	my ($encoding, $letters, $ascii) = @$_;
	my $text = "U&'$letters'";
	my $arguments = "$text, jsonb_build_object($text, $text, '$ascii', 1), scope => $text";

	$source->safe_psql('postgres', qq(CREATE DATABASE "$encoding" ENCODING '$encoding' TEMPLATE template0));
	$source->safe_psql($encoding, 'CREATE EXTENSION idempotency');
	my $token = $source->safe_psql($encoding, <<"SQL");
BEGIN;
SELECT FROM idem_begin($arguments);
SELECT FROM idem_finish($text, to_jsonb(${text}::text), scope => $text);
COMMIT;
SELECT token FROM idem_begin($text, lease => '1h');
SQL
	my $copy = dump_and_restore($source->connstr($encoding), 'custom', "$encoding to UTF8");
	my $db = IdemConnection->new($target->connstr($copy));

	is($db->rows_or_error("SELECT getdatabaseencoding(), outcome, response #>> '{}' = $text FROM idem_begin($arguments)"),
		'UTF8|replay|t', "$encoding to UTF8: a key, scope and request beyond ASCII replay");
	is($db->rows_or_error("SELECT idem_begin($text, jsonb_build_object($text, '??', '$ascii', 1), scope => $text)"),
		'ID001', "$encoding to UTF8: another request is refused");
	is($db->rows_or_error("SELECT outcome FROM idem_finish($text, token => '$token')"),
		'new', "$encoding to UTF8: the token of such a key works");
	$db->hang_up;
}

done_testing();
