# Keys of idem_insert and of a call by name replay after a move between the editions.
use strict;
use warnings;

use IdemTest qw(start_node portable_script require_old_releases);
use Test::More;

require_old_releases();

my $node = start_node('moves', edition => 'none');

# The table's name is in the fingerprint, so it has a letter whose bytes depend on the encoding.
$node->safe_psql('postgres', "CREATE ROLE keeper; CREATE DATABASE shop OWNER keeper ENCODING 'LATIN1' TEMPLATE template0");
$node->safe_psql('shop', <<'SQL');
CREATE EXTENSION idempotency VERSION '0.2.0';
CREATE TABLE U&"Caf\00e9" (id serial, amount integer);
CREATE FUNCTION pay(amount integer) RETURNS integer LANGUAGE sql
AS 'INSERT INTO U&"Caf\00e9" (amount) VALUES (amount) RETURNING id';
SQL

sub pay
{
	my ($key) = @_;

	return $node->safe_psql('shop', <<"SQL");
SELECT i.outcome, i.response->'id', c.outcome, c.response
FROM idem_insert('$key', U&'"Caf\\00e9"', '{"amount": 1}') AS i, idem_call('$key', 'pay', '{"amount": 1}', 'call') AS c
SQL
}

$node->safe_psql('shop', portable_script('--from-c'));
is(pay('portable'), 'new|1|new|2', 'a move from the catalog of 0.2.0 brings idem_insert');

$node->safe_psql('shop', portable_script('--to-c'));
is(pay('portable'), 'replay|1|replay|2', "the C edition replays the portable edition's keys");
is(pay('c'), 'new|3|new|4', 'and takes new ones');
is($node->safe_psql('shop', <<'SQL'), 'replay', "the table's name counts in UTF-8");
SELECT outcome FROM idem_begin('c', '{"amount": 1}', request_body => 'public."Caf\303\251"')
SQL

$node->safe_psql('shop', portable_script('--from-c'));
is(pay('c'), 'replay|3|replay|4', 'which the portable edition replays');

done_testing();
