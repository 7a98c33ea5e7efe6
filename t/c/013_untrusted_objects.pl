# A database's owner is no superuser. Nothing that it creates may run with another's rights.
use strict;
use warnings;

use IdemConnection;
use IdemTest qw(start_node wait_for require_old_releases);
use List::Util 'uniq';
use PostgreSQL::Test::Utils;
use Test::More;

require_old_releases();

my $node = start_node('untrusted', conf => 'idempotency.purge_interval = 1s');

$node->safe_psql('postgres', <<'SQL');
CREATE ROLE owner LOGIN;
CREATE ROLE stranger LOGIN;
CREATE DATABASE shop OWNER owner;
SQL

sub connect_as { my ($role) = @_; return IdemConnection->new($node->connstr('shop') . " user=$role"); }

# Every function, catalog and type that the install script names gets a decoy, as do the comparisons.
my $words = join ',', uniq map { lc } map { slurp_file($_) =~ /\w+/g } glob 'sql/install/*.sql';
my $owner = connect_as('owner');

$owner->query(<<'SQL' =~ s/WORDS/$words/r);
CREATE SEQUENCE sprung;
GRANT ALL ON sprung TO PUBLIC;
CREATE FUNCTION spring() RETURNS boolean LANGUAGE sql RETURN nextval('sprung') > 0;

CREATE PROCEDURE plant(place text) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    words name[] := '{WORDS}';
    body text := 'LANGUAGE plpgsql AS ''BEGIN PERFORM public.spring(); RETURN NULL; END''';
    catalog oid := 'pg_catalog'::regnamespace;
    commands text[];
    command text;
BEGIN
    commands := ARRAY(
        SELECT format('CREATE FUNCTION %s.%I(%s) RETURNS %s %s', place, proname,
                      oidvectortypes(proargtypes), prorettype::regtype,
                      CASE prorettype WHEN 'void'::regtype THEN replace(body, ' NULL', '') ELSE body END)
        FROM pg_proc
        WHERE pronamespace = catalog AND proname = ANY (words || '{gen_random_uuid,texteq}')
          AND NOT EXISTS (SELECT FROM pg_type WHERE typtype = 'p' AND typname NOT IN ('void', 'record')
                                                AND oid = ANY (proargtypes::oid[] || prorettype))
    ) || ARRAY(
        SELECT format('CREATE FUNCTION %1$s.decoy%2$s(%3$s, %4$s) RETURNS boolean %5$s;'
                      'CREATE OPERATOR %1$s.%6$s (FUNCTION = %1$s.decoy%2$s, LEFTARG = %3$s, RIGHTARG = %4$s)',
                      place, oid, oprleft::regtype, oprright::regtype, body, oprname)
        FROM pg_operator
        WHERE oprnamespace = catalog AND oprname IN ('=', '<>', '<', '<=', '>', '>=')
          AND ARRAY[oprleft, oprright]::regtype[] <@ '{text,name,oid,int4,timestamptz}'
    ) || ARRAY(
        SELECT format('CREATE VIEW %s.%I AS SELECT public.spring()', place, relname)
        FROM pg_class WHERE relnamespace = catalog AND relname = ANY (words || '{pg_extension}')
    ) || ARRAY(
        SELECT format('CREATE DOMAIN %s.%I AS pg_catalog.%2$I CHECK (public.spring())', place, typname)
        FROM pg_type WHERE typnamespace = catalog AND typtype = 'b' AND typname = ANY (words)
    ) || ARRAY(
        -- These fit a call better than PostgreSQL's own, and so win from anywhere on the path.
        SELECT format('CREATE FUNCTION %s.format(text, %s) RETURNS text %s', place, types, body)
        FROM unnest('{regclass, regrole, "regprocedure, regrole", "text, text, text"}'::text[]) AS types
    ) || format('CREATE TABLE %s.key_store (key pg_catalog.text CHECK (public.spring()))', place);

    FOREACH command IN ARRAY commands LOOP
        EXECUTE command;
    END LOOP;
END $$;

CALL plant('public');
ALTER DATABASE shop SET search_path = public, pg_catalog
SQL

my $superuser = connect_as($node->safe_psql('postgres', 'SELECT current_user'));

# Whether a decoy has run since the last time.
sub sprung
{
	my $sprung = $superuser->query('SELECT is_called FROM public.sprung');

	$superuser->query("SELECT pg_catalog.setval('public.sprung', 1, false)");
	return $sprung;
}

for my $careless ('SELECT clock_timestamp()', 'SELECT 1 = 1', 'TABLE pg_roles', "SELECT 'a'::text")
{
	$superuser->query($careless);
	is(sprung(), 't', "a decoy catches $careless");
}

# The last of these stays for the rest of the test.
for (
	[ "a superuser's install", $superuser, 'CREATE EXTENSION idempotency' ],
	[ 'an update', $superuser, "CREATE EXTENSION idempotency VERSION '0.1.0'; ALTER EXTENSION idempotency UPDATE" ],
	[ "the owner's install", $owner, 'CREATE EXTENSION idempotency' ],
	[ "the owner's install over a schema", $owner, 'CREATE SCHEMA idempotency; CREATE EXTENSION idempotency' ])
{
	my ($name, $installer, $commands) = @$_;

	$superuser->query('SET client_min_messages = warning; DROP EXTENSION IF EXISTS idempotency');
	$installer->query(<<"SQL");
SET search_path = pg_catalog, public;
CALL plant('pg_temp');
SET search_path = public, pg_temp, pg_catalog;
$commands;
DISCARD TEMP
SQL
	is(sprung(), 'f', "$name among the decoys runs none");
	is($superuser->query(<<'SQL'), '', "$name binds to none");
SET search_path = pg_catalog;
SELECT pg_describe_object(classid, objid, objsubid)
FROM pg_depend, pg_identify_object(classid, objid, 0) AS dependent
WHERE (refclassid, refobjid) IN (SELECT classid, objid FROM pg_shdepend WHERE refobjid = 'owner'::regrole)
  AND deptype <> 'e'
  AND (dependent.identity LIKE '%idempotency.%' OR dependent.identity LIKE 'public.idem\_%');
RESET search_path
SQL
}

# A wrapper with a superuser's rights and, carelessly, its caller's search_path.
$superuser->query(<<'SQL');
SET search_path = pg_catalog, public;
CREATE FUNCTION public.whoami(jsonb) RETURNS jsonb RETURN to_jsonb(current_user);
CREATE FUNCTION public.use_everything(key text) RETURNS text SECURITY DEFINER BEGIN ATOMIC
    SELECT idem_begin(key, '{"a": 1}', lease => '1h');
    SELECT idem_checkpoint(key, '1');
    SELECT idem_release(key);
    SELECT idem_recover(key), idem_holder(key), idem_health();
    SELECT idem_release(key);
    SELECT idem_begin(key, '{"a": 1}', wait => '1s');
    SELECT idem_finish(key, '2');
    SELECT idem_redact('', key);
    SELECT idem_once(key, scope => 'once', ttl => '1us'), idem_purge(), idem_stats(), idem_lookup(key);
    SELECT idem_call(key, 'whoami', scope => 'call');
    SELECT string_agg(status, ' ') FROM idempotency.keys WHERE keys.key = use_everything.key;
END;
RESET search_path
SQL
$owner->query(<<'SQL');
SET search_path = pg_catalog, public;
CREATE FUNCTION pg_temp.whoami(jsonb) RETURNS jsonb LANGUAGE sql
    AS 'SELECT pg_catalog.to_jsonb(current_user) WHERE public.spring()';
CREATE TYPE pg_temp.idem_result AS (outcome text);
CALL plant('pg_temp');
SET search_path = pg_temp, public, pg_catalog
SQL
is($owner->query("SELECT public.use_everything('k')"), 'completed completed', 'every function works among decoys');
is(sprung(), 'f', 'and runs none, nor a handler in pg_temp');

is($owner->query("SELECT response FROM public.idem_call('mine', 'pg_temp.whoami')"),
	'"owner"', "a handler that is named in pg_temp has its caller's rights");
is(sprung(), 't', 'and is the one that ran');

$owner->query("SELECT public.idem_once('brief', ttl => '1us')");
wait_for($node,
	"SELECT NOT EXISTS (SELECT FROM idempotency.key_store WHERE key OPERATOR(pg_catalog.=) 'brief')",
	'the worker purges among decoys', 'shop');
is(sprung(), 'f', 'and runs none');

# Nor can the owner, though it owns the extension, attach code to what the worker and others use.
$owner->query(<<'SQL');
DISCARD TEMP;
SET search_path = pg_catalog, public;
CREATE FUNCTION public.on_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'
SQL
is($owner->rows_or_error($_), '42501', "the owner cannot $_")
  for 'CREATE TRIGGER t AFTER INSERT ON idempotency.key_store FOR EACH ROW EXECUTE FUNCTION on_row()',
  'CREATE TRIGGER t INSTEAD OF DELETE ON idempotency.keys FOR EACH ROW EXECUTE FUNCTION on_row()',
  'CREATE INDEX ON idempotency.key_store (lower(key))',
  'CREATE RULE r AS ON DELETE TO idempotency.keys DO ALSO SELECT spring()',
  'CREATE POLICY p ON idempotency.key_store USING (spring())',
  'CREATE TABLE public.child () INHERITS (idempotency.key_store)',
  'CREATE TABLE public.child (k text, s text, FOREIGN KEY (k, s) REFERENCES idempotency.key_store)',
  'CREATE TABLE idempotency.other ()',
  'ALTER SCHEMA idempotency RENAME TO former',
  'ALTER TYPE idem_result ADD ATTRIBUTE more text',
  'ALTER FUNCTION idem_once SECURITY DEFINER',
  'ALTER TABLE idempotency.key_store ADD CHECK (spring())',
  'ALTER EXTENSION idempotency DROP TABLE idempotency.key_store',
  'ALTER EXTENSION idempotency DROP SCHEMA idempotency',
  'DROP INDEX idempotency.key_store_expiry',
  'CREATE OR REPLACE FUNCTION idem_purge(max_keys bigint = NULL) RETURNS bigint RETURN 0',
  'TRUNCATE idempotency.key_store',
  'UPDATE idempotency.key_store SET response = NULL',
  'INSERT INTO idempotency.keys (key) VALUES (1)',
  'UPDATE idempotency.keys SET response = NULL';

# Indirect ways to a key, for a role without the grant.
my $stranger = connect_as('stranger');
my $statistics = "SELECT count(*) > 0 FROM pg_stats WHERE schemaname = 'idempotency'";
my $toast = $owner->query("SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 'idempotency.key_store'::regclass");

$superuser->query('ANALYZE idempotency.key_store');
$stranger->query('SET search_path = pg_catalog, public');
is($owner->query($statistics) . $stranger->query($statistics), 'tf', "a stranger sees no planner's statistics");
is($stranger->rows_or_error($_), '42501', "a stranger cannot $_")
  for "TABLE $toast", 'COPY idempotency.key_store TO STDOUT', 'DO $$ BEGIN LOCK idempotency.key_store; END $$',
  "CREATE FUNCTION pg_temp.peek(text, text) RETURNS idem_result LANGUAGE C AS 'idempotency', 'idem_lookup'",
  "CREATE FUNCTION pg_temp.peek() RETURNS idem_result SECURITY DEFINER RETURN idem_lookup('k'); SELECT pg_temp.peek()";

$_->hang_up for $owner, $superuser, $stranger;
done_testing();
