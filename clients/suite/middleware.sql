-- What the scripts of the middleware's suite use, beside schema.sql. A service knows only the table work.
GRANT SELECT, INSERT ON work TO pg_database_owner;

CREATE SCHEMA suite;

-- Any row but 1 fails at the commit.
CREATE TABLE suite.child (parent integer REFERENCES taken DEFERRABLE INITIALLY DEFERRED);

CREATE FUNCTION suite.write(mark text) RETURNS text LANGUAGE sql
    AS $$ INSERT INTO public.work (mark) VALUES (mark) RETURNING 'written' $$;

CREATE PROCEDURE suite.write_and_fail(mark text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM suite.write(mark);
    COMMIT;
    PERFORM suite.write(mark || '-undone');
    RAISE 'failing after a commit';
END $$;

-- A transaction that has inserted a mark here waits inside its COMMIT while a test locks that mark.
CREATE TABLE suite.slow_commit (mark text);
CREATE FUNCTION suite.wait() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1, hashtext(NEW.mark));
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON suite.slow_commit
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION suite.wait();
