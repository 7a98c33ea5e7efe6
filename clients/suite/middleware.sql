-- What the scripts of the middleware's suite use. The suite loads it, perhaps not for the first time.
SELECT pg_advisory_xact_lock(hashtext('middleware.sql'));

DO $load$
BEGIN
    IF to_regnamespace('suite') IS NOT NULL THEN
        RETURN;
    END IF;

    -- The only table that a service knows. schema.sql may have made it.
    IF to_regclass('public.work') IS NULL THEN
        CREATE TABLE public.work (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, mark text NOT NULL);
        CREATE INDEX ON public.work (mark);
    END IF;
    GRANT SELECT, INSERT ON public.work TO pg_database_owner;

    CREATE SCHEMA suite;

    -- A second row with the id 1 fails at once, and a child of any other parent fails at the commit.
    CREATE TABLE suite.parent (id integer PRIMARY KEY);
    INSERT INTO suite.parent VALUES (1);
    CREATE TABLE suite.child (parent integer REFERENCES suite.parent DEFERRABLE INITIALLY DEFERRED);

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
END $load$;
