# A long array costs idem_insert memory in proportion to its size, and few statements.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('large', conf => 'jit = off');

$node->safe_psql('postgres', <<'SQL');
CREATE TABLE lines (n integer, note text DEFAULT 'none');
CREATE SEQUENCE statements;
CREATE FUNCTION count_statement() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN PERFORM nextval('statements'); RETURN NULL; END $$;
CREATE TRIGGER count_statement AFTER INSERT ON lines EXECUTE FUNCTION count_statement();

-- Stored compressed, as a request that comes from a table is.
CREATE TABLE requests (key text, request jsonb);
INSERT INTO requests SELECT 'alike', jsonb_agg(jsonb_build_object('n', n)) FROM generate_series(1, 100000) AS n;
INSERT INTO requests
SELECT 'mixed', jsonb_agg(jsonb_strip_nulls(jsonb_build_object('n', n, 'note', nullif(n % 2, 0))))
FROM generate_series(1, 4000) AS n;
SQL

for ([ alike => 100_000, 1 ], [ mixed => 4000, 4000 ])
{
	my ($key, $rows, $statements) = @$_;
	my $db = IdemConnection->new($node->connstr('postgres'));
	my $pid = $db->query("ALTER SEQUENCE statements RESTART; SELECT pg_backend_pid() FROM idem_insert('warm $key', 'lines', '[]')");
	my $peak = sub { return $^O eq 'linux' ? 1024 * (slurp_file("/proc/$pid/status") =~ /^VmHWM:\s*(\d+) kB/m)[0] : 0 };
	my $before = $peak->();

	is($db->query("SELECT outcome FROM requests, idem_insert(key, 'lines', request) WHERE key = '$key'"), 'new', "$key: $rows rows are inserted");
	cmp_ok($peak->() - $before, '<', 10_000_000 + 2000 * $rows, "$key: each takes less than 2 kB") if $^O eq 'linux';
	is($db->query('SELECT last_value FROM statements'), $statements, "$key: with one statement for each series of like rows");
	is($db->query(<<"SQL"), "replay|$rows", "$key: a retry gets them all, in order");
SELECT outcome, count(*) FROM requests, idem_insert(key, 'lines', request),
     jsonb_array_elements(response) WITH ORDINALITY AS line
WHERE key = '$key' AND (line.value->>'n')::integer = line.ordinality GROUP BY outcome
SQL
	$db->hang_up;
}

done_testing();
