# Huge, deep and toasted arguments end in a result or a clear error, in a backend with little memory.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node install_edition create_payments wait_for);
use PostgreSQL::Test::Utils;
use Test::More;

plan skip_all => 'capping memory needs Linux' unless $^O eq 'linux';

my $MB = 1024 * 1024;
my $node = start_node('awkward', conf => "jit = off\nmax_locks_per_transaction = 1000");
create_payments($node);

# A connection whose backend can allocate this many megabytes.
sub connect_capped
{
	my ($megabytes) = @_;
	my $connection = IdemConnection->new($node->connstr('postgres'));
	my $pid = $connection->query('SELECT pg_backend_pid()');

	system_or_bail('prlimit', "--pid=$pid", '--data=' . $megabytes * $MB);
	is($connection->rows_or_error("SELECT length(repeat('x', $megabytes * $MB))"),
		'53200', "the cap of $megabytes MB holds");
	return $connection;
}

my ($small, $large) = (connect_capped(64), connect_capped(160));

sub answers
{
	my ($connection, $sql, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($connection->rows_or_error($sql), $expected, $name);
}

# The expression, with the value of that name as "json" and "bytes".
sub on { my ($name, $expression) = @_; return "SELECT $expression FROM inputs WHERE name = '$name'"; }

$node->safe_psql('postgres', <<"SQL");
CREATE FUNCTION echo(jsonb) RETURNS jsonb LANGUAGE sql RETURN \$1;
CREATE FUNCTION complete(key text, response jsonb, body bytea = NULL) RETURNS text LANGUAGE plpgsql AS \$\$
BEGIN
    PERFORM idem_begin(key);
    RETURN (idem_finish(key, response, response_body => body)).outcome;
END \$\$;
CREATE FUNCTION save(key text, checkpoint jsonb) RETURNS boolean LANGUAGE plpgsql AS \$\$
BEGIN
    PERFORM idem_begin(key, lease => '1h');
    RETURN idem_checkpoint(key, checkpoint) > now();
END \$\$;

CREATE TABLE inputs (name text, json jsonb, bytes bytea, string text);
SET max_stack_depth = '6MB';
INSERT INTO inputs (name, json) VALUES
    ('deep', (repeat('[{"a":', 10000) || '1' || repeat('}]', 10000))::jsonb),
    ('deep 2', (repeat('[{"a":', 10000) || '2' || repeat('}]', 10000))::jsonb),
    ('vast numbers', ('[' || repeat('1e100000,', 49999) || '1e100000]')::jsonb),
    ('vast numbers 2', ('[' || repeat('1e100000,', 49999) || '1e100001]')::jsonb),
    ('tiny numbers', ('[' || repeat('1e-16000,', 49999) || '1e-16000]')::jsonb);
INSERT INTO inputs SELECT '100 MB', to_jsonb(x), x::bytea, x FROM repeat('x', 100 * $MB) AS x;
SQL

for my $name ('deep', 'vast numbers')
{
	answers($small, on($name, 'idem_once(name, json), idem_once(name, json)'), 't|f', "$name: a request replays");
	answers($small, on("$name 2", "idem_once('$name', json)"), 'ID001', "$name: its last number counts");
}

$small->query("SET max_stack_depth = '100kB'");
answers($small, on('deep', "(idem_call('deep call', 'echo', json)).outcome"), 'new', 'nesting takes no stack');
answers($small, on('deep', "(idem_call('deep call', 'echo', json)).response::text = json::text"),
	't', 'a deep response replays');
$small->query('RESET max_stack_depth');

# Only the conversion of a request to UTF-8 needs the stack.
$node->safe_psql('postgres', "CREATE DATABASE latin1 ENCODING 'LATIN1' TEMPLATE template0");
install_edition($node, 'latin1');
my $latin1 = IdemConnection->new($node->connstr('latin1'));
$latin1->query(<<'SQL');
CREATE TABLE deep AS SELECT (repeat('[', 5000) || '"' || chr(233) || '"' || repeat(']', 5000))::jsonb AS request;
SET max_stack_depth = '100kB'
SQL
answers($latin1, "SELECT idem_once('deep', request) FROM deep", '54001', 'nesting too deep to convert is a clear error');
answers($latin1, "RESET max_stack_depth; SELECT idem_once('deep', request) FROM deep", 't', 'which left the key free');
$latin1->hang_up;

for my $name ('vast numbers', 'tiny numbers', '100 MB')
{
	answers($small, on($name, "complete('refused', json)"), '54000', "$name: refused as a response");
	answers($small, on($name, "save('refused', json)"), '54000', "$name: refused as a checkpoint");
}
answers($small, on('vast numbers', "idem_call('refused', 'echo', json)"), '54000', 'and from a handler');

# The small backend could not even decompress these.
answers($small, on('100 MB', $_), '54000', "100 MB: $_ is refused unread")
  for "complete('refused', NULL, bytes)", 'idem_once(string)', "idem_once('k', scope => string)",
  "idem_call('k', string)";
answers($small, on('100 MB', "idem_once('refused', json)"), '53200', 'a request may run out of memory');
answers($small, "SELECT outcome FROM idem_lookup('refused')", 'absent', 'what was refused left no key');

# The large one has room for one copy.
answers($large, on('100 MB', "idem_once('huge', json)"), $_, "a request of 100 MB: $_") for qw(t f);
answers($large, on('100 MB', "(idem_begin('huge body', request_body => bytes, lease => '1h')).outcome"),
	$_, "a request body of 100 MB: $_")
  for qw(new in_progress);

# A jsonb string has 8 bytes of overhead.
my $limit = 16 * $MB;
sub string_of { my ($size) = @_; return "to_jsonb(repeat('x', $size - 8))"; }
sub body_of { my ($size) = @_; return "repeat('x', $size)::bytea"; }

for my $case ([ 0, 'new', 't' ], [ 1, '54000', '54000' ])
{
	my ($excess, $finished, $saved) = @$case;
	my $size = $limit + $excess;

	answers($large, "SELECT complete('body $excess', NULL, " . body_of($size) . ')', $finished, "a body of $size bytes");
	answers($large, "SELECT complete('json $excess', " . string_of($size) . ')', $finished, "a response of $size bytes");
	answers($large, "SELECT complete('both $excess', " . string_of(100) . ', ' . body_of($size - 100) . ')',
		$finished, "both together $size bytes");
	answers($large, "SELECT save('saved $excess', " . string_of($size) . ')', $saved, "a checkpoint of $size bytes");
}
answers($large, 'SELECT response_body = ' . body_of($limit) . " FROM idem_begin('body 0')", 't', 'the largest body replays');
answers($large, 'SELECT response = ' . string_of($limit) . " FROM idem_begin('json 0')", 't', 'the largest response replays');

# Each way in which a table can hold a value gives the same key, request and response as a literal.
for my $storage (qw(PLAIN MAIN EXTERNAL EXTENDED))
{
	my $size = $storage eq 'PLAIN' ? 10 : 200_000;
	my $values = "SELECT rpad('$storage', 1024, 'k') AS key, repeat('s', 1024) AS scope, "
	  . string_of($size) . ' AS json, ' . body_of($size) . ' AS body';
	my $begin = 'idem_begin(key, json, scope => scope, request_body => body';

	$small->query(<<"SQL");
BEGIN;
CREATE TABLE source WITH (toast_tuple_target = 128) AS $values WITH NO DATA;
ALTER TABLE source @{[ join ', ', map { "ALTER $_ SET STORAGE $storage" } qw(key scope json body) ]};
INSERT INTO source $values;
SELECT $begin, lease => '1h') FROM source;
SELECT idem_checkpoint(key, json, scope => scope) FROM source;
SELECT idem_release(key, scope => scope) FROM source;
SELECT $begin) FROM source;
SELECT idem_finish(key, json, scope => scope, response_body => body) FROM source;
DROP TABLE source;
COMMIT
SQL
	answers($small,
		"SELECT outcome, attempt, response = json, response_body = body FROM ($values) v, $begin)",
		'replay|2|t|t', "arguments with storage $storage replay after their table is gone");
}

# A cancel is pending when the call starts, and the call is bound to fail right after its long loop.
# So only a check in that loop can make it end as cancelled, as the calls with no loop to run show.
sub with_cancel_pending
{
	my ($call, $input) = @_;
	my $key = 'pg_cancel_backend(pg_backend_pid())::text';

	$large->query("BEGIN; SELECT idem_begin('true')");
	my $state = $large->rows_or_error(sprintf "SELECT $call FROM (%s OFFSET 0) AS s (input)", $key, $input);
	$large->query('ROLLBACK');
	return $state;
}

# Concatenating fetches the value beforehand, since fetching can be cancelled too.
my $numbers = on('vast numbers', "json || '[]'");

for my $case (
	[ 'hashing a body', 'idem_begin(%s, request_body => input)', 'SELECT ' . body_of(4 * $MB) ],
	[ 'hashing a request', 'idem_begin(%s, input)', $numbers ],
	[ 'measuring a response', 'idem_finish(%s, input)', $numbers ])
{
	my ($name, @call) = @$case;

	is(with_cancel_pending(@call), '57014', "$name can be cancelled");
}
is(with_cancel_pending('idem_begin(%s, input)', 'SELECT NULL::jsonb'), 'ID005', 'nothing else in a begin sees the cancel');
is(with_cancel_pending('idem_finish(%s, input)', 'SELECT ' . string_of($limit + 1)), '54000', 'nor in a finish');

# Thousands of savepoints, one inside the other, each with a key of its own.
my $depth = 3000;
my $locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'";

$large->query("BEGIN; SELECT idem_begin('outer')");
for my $hundred (0 .. $depth / 100 - 1)
{
	$large->query(join ';', map { "SAVEPOINT s$_; SELECT pay('level $_')" } map { $hundred * 100 + $_ } 1 .. 100);
}
$large->query("SELECT idem_finish('outer')");
answers($large, $locks, 1, 'only the claim that a rollback could reopen keeps its lock');

$small->ask("SELECT outcome FROM pay('level $depth', wait => '1h')");
wait_for($node, "SELECT count(*) = 1 FROM pg_locks WHERE NOT granted", 'a retry waits for the innermost key');
$large->query('RELEASE s1001; ROLLBACK TO s1000');
is($small->answer, 'new', 'and gets it on a rollback, two thousand levels up');
answers($large, "SELECT outcome FROM idem_finish('outer'); COMMIT", 'new', 'which has reopened the claim');
answers($large, 'SELECT count(*), count(DISTINCT key) FROM payments', '1000|1000', 'one payment for each key');

# Thousands in a row, while the most claims that a transaction may hold are open.
answers($large, <<'SQL' . $locks, 0, 'savepoints in a row leave open claims as they are');
DO $$ BEGIN
    PERFORM idem_begin('open ' || n) FROM generate_series(1, 512) AS n;
    FOR n IN 0 .. 9999 LOOP
        BEGIN
            PERFORM idem_finish('open ' || n % 512 + 1);
            RAISE 'undo';
        EXCEPTION WHEN raise_exception THEN
        END;
    END LOOP;
    PERFORM idem_finish('open ' || n) FROM generate_series(1, 512) AS n;
END $$;
SQL

$_->hang_up for $small, $large;
done_testing();
