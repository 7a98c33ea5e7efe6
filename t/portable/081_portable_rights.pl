# On a hosted service, no role gets anything from the portable edition without a grant.
use strict;
use warnings;

use IdemTest qw(portable_script);
use PortableTest qw(start_host as_role error_of);
use Test::More;

my $node = start_host('host');

$node->safe_psql('shop', <<'SQL');
CREATE ROLE reader LOGIN IN ROLE pg_read_all_data, anon;
CREATE ROLE writer LOGIN IN ROLE pg_write_all_data;
CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
CREATE ROLE gateway LOGIN NOINHERIT IN ROLE app, anon;
SQL
as_role($node, 'admin', 'ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC');
as_role($node, 'admin', portable_script() . <<'SQL');
GRANT USAGE ON SCHEMA idempotency TO app;
SELECT idem_once('k');

CREATE FUNCTION reach() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    action record;
    reached text[] := '{}';
BEGIN
    FOR action IN VALUES
        ('begin', 'SELECT idem_begin(''k'')'), ('finish', 'SELECT idem_finish(''k'')'),
        ('checkpoint', 'SELECT idem_checkpoint(''k'')'), ('release', 'SELECT idem_release(''k'')'),
        ('once', 'SELECT idem_once(''k'')'), ('call', 'SELECT idem_call(''k'', ''echo'')'),
        ('lookup', 'SELECT idem_lookup(''k'')'), ('recover', 'SELECT idem_recover(''k'')'),
        ('holder', 'SELECT idem_holder(''k'')'), ('purge', 'SELECT idem_purge()'),
        ('redact', 'SELECT idem_redact(''none'')'), ('stats', 'SELECT idem_stats()'),
        ('health', 'SELECT idem_health()'), ('view', 'TABLE idempotency.keys'),
        ('table', 'TABLE idempotency.key_store'), ('truncate', 'LOCK idempotency.key_store'),
        ('entry', 'SELECT idempotency.lookup(''admin'', ''k'', '''')'),
        ('helper', 'SELECT idempotency.read_row(''k'', '''')')
    LOOP
        BEGIN
            EXECUTE action.column2;
            reached := reached || action.column1;
        EXCEPTION WHEN insufficient_privilege THEN NULL;
                  WHEN SQLSTATE 'ID003' THEN reached := reached || action.column1;
        END;
    END LOOP;
    RETURN array_to_string(reached, ' ');
END $$;
SQL

my $guard = 'begin finish checkpoint release once call lookup recover holder';
my @cases = (
	[ admin => '', "$guard purge redact stats health view table truncate entry helper" ],
	[ anon => '', '' ],
	[ app => '', "$guard entry" ],
	[ monitor => '', 'stats health' ],
	[ gateway => '', '' ],
	[ gateway => 'SET ROLE anon;', '' ],
	[ gateway => 'SET ROLE app;', "$guard entry" ],
	# These reach every table, or a backup role could not dump the keys. They reach no function.
	[ reader => '', 'view table' ],
	[ reader => 'SET ROLE pg_read_all_data;', 'view table' ],
	[ writer => '', 'truncate' ]);
is(as_role($node, $_->[0], "$_->[1] SELECT reach()"), $_->[2], "what $_->[0] reaches $_->[1]") for @cases;

like(error_of($node, 'reader', <<'SQL'), qr/42501/, 'a function of its own gets pg_read_all_data no further');
CREATE FUNCTION pg_temp.peek() RETURNS text SECURITY DEFINER
RETURN (idempotency.lookup('admin', 'k', '')).outcome;
SET ROLE anon;
SELECT pg_temp.peek();
SQL
like(error_of($node, 'anon', "SELECT idem_once('k')"),
	qr/HINT:  Grant USAGE on the schema idempotency only to a service's own role.*end_users\.sql/,
	'the refusal tells whom the grant is for');

as_role($node, 'admin', 'GRANT USAGE ON SCHEMA idempotency TO reader');
is(as_role($node, 'reader', 'SELECT reach()'), "$guard view table entry", 'the grant works for pg_read_all_data too');

as_role($node, 'admin', <<'SQL');
CREATE FUNCTION claim() RETURNS text SECURITY DEFINER RETURN (idem_begin('lent')).outcome;
GRANT CREATE ON SCHEMA public TO app;
SQL
is(error_of($node, 'anon', "BEGIN; SELECT claim(); SELECT idem_finish('lent')"),
	'', 'a transaction can finish the claim that a definer has made');
like(error_of($node, 'anon', "BEGIN; SELECT claim(); SELECT idem_finish('k')"), qr/42501/, 'and no other key');

# A caller's own objects must not stand in for the server's inside the installer's functions.
is(as_role($node, 'app', <<'SQL'), "t\nnew\nnew\nreplay", "the caller's search_path changes nothing");
CREATE FUNCTION trap(text, text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
CREATE OPERATOR = (leftarg = text, rightarg = text, function = trap);
CREATE OPERATOR ~ (leftarg = text, rightarg = text, function = trap);
CREATE FUNCTION clock_timestamp() RETURNS timestamptz LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
CREATE TEMP TABLE pg_namespace ();
CREATE TEMP TABLE text ();
CREATE TEMP TABLE jsonb ();
SET search_path = public, pg_catalog;
SELECT idem_once('path', '{"a": [1]}');
SELECT outcome FROM idem_begin('path 2', lease => '1h');
SELECT outcome FROM idem_call('path 3', 'echo', '{}');
SELECT outcome FROM idem_call('path 3', 'echo', '{}');
SQL

as_role($node, 'admin', 'GRANT ALL ON ALL FUNCTIONS IN SCHEMA public TO anon');
is(as_role($node, 'anon', 'SELECT reach()'), 'purge stats health',
	'a grant on every function in public neither opens nor erases a key');
as_role($node, 'admin', 'GRANT EXECUTE ON FUNCTION idem_redact TO monitor');
is(as_role($node, 'monitor', 'SELECT reach()'), 'redact stats health', 'a grant on idem_redact itself does');

done_testing();
