-- One grant opens the guard's functions, and nothing else.
CREATE ROLE regress_idem_owner;
ALTER DATABASE :"DBNAME" OWNER TO regress_idem_owner;
\set installer regress_idem_owner
\i sql/lib/setup.sql
\pset tuples_only on
\pset format unaligned

CREATE ROLE regress_idem_app;
CREATE ROLE regress_idem_member IN ROLE regress_idem_app;
CREATE ROLE regress_idem_noinherit NOINHERIT IN ROLE regress_idem_app;
CREATE ROLE regress_idem_all_data IN ROLE pg_read_all_data, pg_write_all_data;
CREATE ROLE regress_idem_monitor IN ROLE pg_monitor;
CREATE ROLE "regress_idem user";

CREATE TABLE guestbook ();
GRANT ALL ON guestbook TO PUBLIC;

-- What the current user may do.
CREATE FUNCTION reach() RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(name, ' '), 'nothing')
    FROM (VALUES ('begin', 'SELECT idem_begin(''k'')'), ('finish', 'SELECT idem_finish(''k'')'),
                 ('checkpoint', 'SELECT idem_checkpoint(''k'')'),
                 ('release', 'SELECT idem_release(''k'')'), ('once', 'SELECT idem_once(''k'')'),
                 ('call', 'SELECT idem_call(''k'', ''jsonb_strip_nulls'')'),
                 ('insert', 'SELECT idem_insert(''k'', ''guestbook'', ''{}'')'),
                 ('lookup', 'SELECT idem_lookup(''k'')'), ('purge', 'SELECT idem_purge()'),
                 ('stats', 'SELECT idem_stats()'), ('view', 'TABLE idempotency.keys'),
                 ('forget', 'DELETE FROM idempotency.keys WHERE false'),
                 ('table', 'TABLE idempotency.key_store'),
                 ('forge', 'UPDATE idempotency.key_store SET attempt = 1 WHERE false'))
         AS actions (name, statement)
    WHERE failure(statement) NOT LIKE '42501 %'
$$;
SELECT idem_once('k');

SET ROLE "regress_idem user";
SELECT * FROM idem_begin('k');
SELECT reach();
SET ROLE regress_idem_monitor;
SELECT reach();
SET ROLE regress_idem_all_data;
SELECT reach();

SET ROLE regress_idem_owner;
SELECT reach();
GRANT USAGE ON SCHEMA idempotency TO regress_idem_app;
SET ROLE regress_idem_app;
SELECT reach();
SET ROLE regress_idem_member;
SELECT reach();
SET ROLE regress_idem_noinherit;
SELECT reach();

-- Granted roles share one key space, and only the ttl is theirs to set.
SET ROLE regress_idem_member;
SELECT outcome FROM idem_begin('k');
SELECT failure('SET idempotency.' || setting)
FROM unnest(ARRAY['ttl = 60', 'max_response_size = 999', 'max_open_claims = 9', 'purge = off']) AS setting;

-- A handler needs EXECUTE, and runs with the caller's rights.
RESET ROLE;
CREATE FUNCTION whoami(jsonb) RETURNS jsonb LANGUAGE sql RETURN to_jsonb(current_user);
REVOKE ALL ON FUNCTION whoami FROM PUBLIC;
GRANT EXECUTE ON FUNCTION whoami TO regress_idem_member;
SET ROLE regress_idem_app;
SELECT failure($$ SELECT idem_call('who', 'whoami') $$);
SELECT failure($$ SELECT idem_call('who', 'charge') $$);
SET ROLE regress_idem_member;
SELECT outcome, response FROM idem_call('who', 'whoami');

-- The check is on the current user, so a SECURITY DEFINER function lends the right.
RESET ROLE;
CREATE FUNCTION spend(key text) RETURNS boolean LANGUAGE sql SECURITY DEFINER
RETURN idem_once(key, scope => 'end users');
ALTER FUNCTION spend OWNER TO regress_idem_app;
SET ROLE "regress_idem user";
SELECT spend('k'), spend('k');

-- The owner can pass on the rest. A revoke, or the end of a membership, counts at once.
SET ROLE regress_idem_owner;
GRANT SELECT, DELETE ON idempotency.keys TO regress_idem_app;
GRANT EXECUTE ON FUNCTION idem_purge, idem_stats TO regress_idem_app;
SET ROLE regress_idem_member;
SELECT reach();
RESET ROLE;
REVOKE regress_idem_app FROM regress_idem_member;
SET ROLE regress_idem_member;
SELECT reach();
SET ROLE regress_idem_app;
SELECT reach();
SET ROLE regress_idem_owner;
REVOKE USAGE ON SCHEMA idempotency FROM regress_idem_app;
SET ROLE regress_idem_app;
SELECT reach();

RESET ROLE;
ALTER DATABASE :"DBNAME" OWNER TO CURRENT_USER;
\i sql/lib/teardown.sql
DROP ROLE regress_idem_owner, regress_idem_app, regress_idem_member, regress_idem_noinherit,
    regress_idem_all_data, regress_idem_monitor, "regress_idem user";
