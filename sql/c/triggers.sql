-- Tools such as pg_repack follow a table through AFTER ROW triggers, and lose what they miss.
\i sql/lib/setup.sql

CREATE TABLE mirror (LIKE idempotency.key_store INCLUDING ALL);
CREATE FUNCTION copy_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% %', TG_OP, coalesce(NEW.key, OLD.key);
    DELETE FROM fixture.mirror WHERE mirror = row(OLD.*)::fixture.mirror;
    INSERT INTO fixture.mirror SELECT NEW.* WHERE TG_OP <> 'DELETE';
    RETURN NULL;
END $$;
CREATE TRIGGER capture AFTER INSERT OR UPDATE OR DELETE ON idempotency.key_store
FOR EACH ROW EXECUTE FUNCTION copy_change();

SELECT (pay('paid')).outcome, idem_once('reused', ttl => '1us'), idem_once('purged', ttl => '1us');
SELECT (pay('paid')).outcome, (pay('reused')).outcome, idem_purge();
SELECT token FROM idem_begin('leased', lease => '1h') \gset
SELECT idem_checkpoint('leased', to_jsonb(noise(50000)), token => :'token') > now() AS live;
SELECT idem_release('leased', token => :'token');
SELECT (idem_begin('leased')).outcome, (idem_finish('leased', to_jsonb(noise(60000)))).outcome;

SELECT key, mirror::text = key_store::text AS same
FROM mirror FULL JOIN idempotency.key_store USING (key) ORDER BY key;

\i sql/lib/teardown.sql
