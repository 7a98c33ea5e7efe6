-- A transaction ends its own claim under any role, and that role gains nothing else.
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

CREATE ROLE regress_idem_visitor;
GRANT INSERT ON payments TO regress_idem_visitor;
CREATE FUNCTION tell_role() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE NOTICE 'the commit runs as %', current_user; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER tell_role AFTER INSERT ON payments INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION tell_role();

BEGIN;
SELECT outcome FROM idem_begin('only');
SET LOCAL ROLE regress_idem_visitor;
SET LOCAL search_path = '';
INSERT INTO fixture.payments VALUES (1, 100);
SELECT outcome, response FROM public.idem_finish('only', '1');
COMMIT;

SELECT outcome FROM idem_begin('leased', lease => '1h');
BEGIN;
SELECT (idem_begin(key, scope => 's')).outcome FROM unnest('{finished, released}'::text[]) AS key;
SELECT outcome FROM idem_begin('leased here', lease => '1h');
SET LOCAL ROLE regress_idem_visitor;
SELECT failure('SELECT ' || call) FROM unnest(ARRAY[
    $$ idem_finish('finished') $$, $$ idem_release('only') $$, $$ idem_finish(NULL) $$, $$ idem_release(' ') $$,
    $$ idem_finish('leased here') $$, $$ idem_release('leased') $$,
    $$ idem_checkpoint('finished', scope => 's') $$, $$ idem_lookup('finished', 's') $$,
    $$ idem_begin('finished', scope => 's') $$]) AS call;
SELECT failure($$ SELECT idem_finish('finished', scope => 's', token => gen_random_uuid()) $$);
SELECT outcome FROM idem_finish('finished', '2', 's');
SELECT idem_release('released', 's');
SELECT failure($$ SELECT idem_finish('finished', scope => 's') $$), failure($$ SELECT idem_release('released', 's') $$);
COMMIT;

-- The commit still refuses a claim that is left open.
\set VERBOSITY sqlstate
BEGIN;
SELECT outcome FROM idem_begin('open');
SET LOCAL ROLE regress_idem_visitor;
COMMIT;
\set VERBOSITY default

-- The work of a one-statement guard may change the role too.
CREATE FUNCTION switch() RETURNS text RETURN set_config('role', 'regress_idem_visitor', true);
CREATE TABLE visits (visitor text DEFAULT switch());
GRANT ALL ON visits TO regress_idem_visitor;
SELECT outcome, response, current_user FROM idem_call('called', 'switch');
SELECT outcome, response, current_user FROM idem_insert('inserted', 'visits', '[{}, {"visitor": "x"}]');
SELECT key, status, response FROM idempotency.keys ORDER BY key;

\i sql/lib/teardown.sql
DROP ROLE regress_idem_visitor;
