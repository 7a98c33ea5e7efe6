# The database's owner can load any rows into the key table. None of them breaks the library.
use strict;
use warnings;

use IdemTest qw(start_node);
use Test::More;

my $node = start_node('loaded', conf => 'idempotency.purge = off');

sub query { return $node->safe_psql('postgres', shift); }

# Each column takes one of its odd values at random. The digests are those of no request and of a
# token of zeros, so that the calls get past their checks.
query(<<'SQL');
CREATE FUNCTION one_of(VARIADIC choices text[]) RETURNS text LANGUAGE sql AS
    'SELECT choices[1 + floor(random() * cardinality(choices))]';
CREATE FUNCTION odd_time() RETURNS timestamptz LANGUAGE sql AS $$
    SELECT one_of('-infinity', '4714-11-24 00:00+00 BC', '2001-01-01', '2999-01-01',
                  '294276-12-31 23:59:59+00', 'infinity')::timestamptz $$;
CREATE FUNCTION or_null(value anyelement) RETURNS anyelement LANGUAGE sql AS
    'SELECT CASE WHEN random() < 0.7 THEN value END';
CREATE FUNCTION odd_digest(good bytea) RETURNS bytea LANGUAGE sql AS $$
    SELECT CASE WHEN random() < 0.85 THEN good
                ELSE one_of('', 'short', repeat('x', 33), repeat('long', 100000))::bytea END $$;

SELECT setseed(0.5);
INSERT INTO idempotency.key_store
SELECT odd_time(), or_null(odd_time()), or_null(200), CASE WHEN n % 100 = 0 THEN repeat('k', 9000) ELSE '' END || n,
       (n % 50)::text, odd_digest(sha256('--')), or_null('{}'::jsonb), or_null('body'::bytea),
       or_null(one_of('-2147483648', '0', '2147483647')::integer), or_null(odd_time()), or_null(odd_time()),
       or_null(pg_current_xact_id()),
       or_null(one_of('-9223372036854775808', '-1000000000000000000', '0', '9223372036854775807')::bigint),
       or_null(odd_time()), or_null(odd_digest(sha256(decode(repeat('00', 16), 'hex')))), or_null('1'::jsonb)
FROM generate_series(1, 1000) n;

-- What a call gives for one key, and what it leaves, both as text. Then it is undone.
CREATE FUNCTION try(call text, key text, scope text, OUT state text, OUT finished boolean)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT (%s)::text', call) USING key, scope, '00000000-0000-0000-0000-000000000000'::uuid;
    SELECT s.lease_expires_at IS NULL AND s::text <> '' INTO finished
    FROM idempotency.key_store s WHERE (s.key, s.scope) = (try.key, try.scope);
    RAISE SQLSTATE 'DONE0';
EXCEPTION WHEN OTHERS THEN
    state := SQLSTATE;
END $$;
SQL

my %calls = (
	begin => 'idem_begin($1, scope => $2)',
	lease => q{idem_begin($1, scope => $2, lease => '1min')},
	finish => 'idem_finish($1, scope => $2, token => $3)',
	checkpoint => q{idem_checkpoint($1, '2', scope => $2, token => $3)},
	release => 'idem_release($1, scope => $2, token => $3)',
	once => 'idem_once($1, scope => $2)',
	lookup => 'idem_lookup($1, $2)',
	recover => 'idem_recover($1, $2)',
	redact => 'idem_redact($2, $1)',
	holder => 'idem_holder($1, $2)');

sub tries { return "idempotency.key_store, try(\$call\$$calls{ $_[0] }\$call\$, key, scope)"; }

for my $name (sort keys %calls)
{
	# XX001 is the refusal of a malformed digest, and 54000 that of an overlong key.
	like(query('SELECT string_agg(DISTINCT state, \' \' ORDER BY state) FROM ' . tries($name)),
		qr/\A54000 DONE0( ID00[123])* XX001\z/, "$name works or is refused, and leaves a row that prints");
}
is(query('SELECT count(*) FROM ' . tries($_) . ' WHERE finished <> (lease_expires_at IS NULL)'),
	0, "$_ completes no key")
  for qw(checkpoint release);
is( query(
		'SELECT count(*) FROM ' . tries('finish') . " WHERE state = 'DONE0' AND lease_expires_at IS NULL"),
	0, 'no token rewrites a completed key');

is(query('SELECT leased > 0 AND abandoned > 0 AND h::text <> \'\' FROM idem_health() h'), 't', 'idem_health works');
is(query("SELECT oldest_replay > '0' FROM idem_stats()"), 't', 'and so does idem_stats');
like(query("SELECT state FROM try('idem_redact(\$2)', '', '0')"), qr/\A(DONE0|XX001)\z/, 'and the redaction of a scope');
is( query(
		'SELECT idem_purge() > 0; SELECT count(*) FROM idempotency.key_store WHERE expires_at < now()'),
	"t\n0", 'the purge deletes every expired row');

done_testing();
