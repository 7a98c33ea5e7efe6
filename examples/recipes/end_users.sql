-- Keys for end users who reach the database through PostgREST, as on Supabase. Run it as the
-- database's owner, and let PostgREST expose only the schema api.
--
-- Whoever may call idem_begin can name any scope, and so read any user's response. End users
-- therefore get two thin wrappers, which fix the scope and the ttl. Only the wrappers run with their
-- owner's rights. The work runs as the user, so row-level security applies to it.

CREATE ROLE web_user; -- on Supabase, use the role authenticated instead

-- PostgREST logs in as authenticator, and then sets the user's role.
DO $$ BEGIN
    IF to_regrole('authenticator') IS NULL THEN CREATE ROLE authenticator NOINHERIT; END IF;
END $$;
GRANT web_user TO authenticator;

CREATE SCHEMA guard;
GRANT USAGE ON SCHEMA guard TO web_user;

-- PostgREST sets these for each transaction. A user who can send SQL could forge them.
CREATE FUNCTION guard.user_id() RETURNS text STABLE
RETURN nullif(current_setting('request.jwt.claims', true), '')::jsonb->>'sub';

CREATE FUNCTION guard.request_key() RETURNS text STABLE
RETURN nullif(current_setting('request.headers', true), '')::jsonb->>'idempotency-key';

-- Returns the stored response for a retry, and NULL if the work is to be done.
-- PostgREST turns SQLSTATE PTnnn into HTTP status nnn.
CREATE FUNCTION guard.begin_request(operation text, request jsonb) RETURNS jsonb LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text := guard.request_key();
    claim public.idem_result;
BEGIN
    IF guard.user_id() IS NULL THEN RAISE SQLSTATE 'PT401' USING MESSAGE = 'not signed in'; END IF;
    IF key IS NULL OR key !~ '\S' OR octet_length(key) > 1024 THEN
        RAISE SQLSTATE 'PT400' USING MESSAGE = 'send an Idempotency-Key header of 1 to 1,024 bytes';
    END IF;
    -- The second of two equal rows would pass for a retry of the first.
    IF current_setting('guard.has_begun', true) = 'on' THEN
        RAISE SQLSTATE 'PT400' USING MESSAGE = 'send one row in each request';
    END IF;
    PERFORM set_config('guard.has_begun', 'on', true);

    claim := public.idem_begin(key, jsonb_build_array(operation, request),
                               scope => 'end user ' || guard.user_id(), ttl => '24h');
    IF claim.outcome = 'new' THEN
        RETURN NULL;
    ELSIF claim.outcome = 'replay' THEN
        PERFORM set_config('response.headers', '[{"Idempotent-Replayed": "true"}]', true);
        RETURN coalesce(claim.response, 'null'); -- also if idem_redact has erased it
    END IF;
    RAISE SQLSTATE 'PT409' USING MESSAGE = 'a request with this key is in progress';
EXCEPTION WHEN SQLSTATE 'ID001' THEN
    RAISE SQLSTATE 'PT422' USING MESSAGE = 'this key was used with another request';
END $$;

CREATE FUNCTION guard.finish_request(response jsonb) RETURNS jsonb
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (public.idem_finish(guard.request_key(), response, scope => 'end user ' || guard.user_id())).response;

-- The rest is an application that uses them.

CREATE SCHEMA shop;
CREATE TABLE shop.tips (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id text NOT NULL,
    amount  bigint NOT NULL CHECK (amount > 0)
);
ALTER TABLE shop.tips ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_tips ON shop.tips USING (user_id = guard.user_id());

CREATE SCHEMA api;

-- A function: POST /rpc/send_tip
CREATE FUNCTION api.send_tip(amount bigint) RETURNS jsonb LANGUAGE plpgsql SET search_path = '' AS $$
DECLARE
    stored jsonb := guard.begin_request('send_tip', to_jsonb(amount));
    tip_id bigint;
BEGIN
    IF stored IS NOT NULL THEN RETURN stored; END IF;
    INSERT INTO shop.tips (user_id, amount) VALUES (guard.user_id(), amount) RETURNING id INTO tip_id;
    RETURN guard.finish_request(jsonb_build_object('tip_id', tip_id));
END $$;

-- A plain insert: POST /tips. It goes through a view, whose trigger can give a retry the first row.
CREATE VIEW api.tips WITH (security_invoker) AS SELECT * FROM shop.tips;

CREATE FUNCTION shop.insert_tip() RETURNS trigger LANGUAGE plpgsql SET search_path = '' AS $$
DECLARE
    stored jsonb := guard.begin_request('tips', to_jsonb(NEW));
BEGIN
    IF stored IS NOT NULL THEN RETURN jsonb_populate_record(NEW, nullif(stored, 'null')); END IF;
    INSERT INTO shop.tips (user_id, amount) VALUES (NEW.user_id, NEW.amount) RETURNING * INTO NEW;
    PERFORM guard.finish_request(to_jsonb(NEW));
    RETURN NEW;
END $$;

CREATE TRIGGER insert_tip INSTEAD OF INSERT ON api.tips FOR EACH ROW EXECUTE FUNCTION shop.insert_tip();

GRANT USAGE ON SCHEMA shop, api TO web_user;
GRANT SELECT, INSERT ON shop.tips, api.tips TO web_user;
