-- A guarded call for end users who have database roles, as with PostgREST. Run as a superuser.
--
-- Whoever may call idem_begin can name any scope, and so read any user's response. End users
-- therefore get only this function, which fixes the scope and the ttl.

CREATE ROLE web_user;
CREATE ROLE api_owner;
GRANT USAGE ON SCHEMA idempotency TO api_owner;

CREATE TABLE public.tips (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id text NOT NULL,
    amount  bigint NOT NULL CHECK (amount > 0)
);
GRANT INSERT, SELECT ON public.tips TO api_owner;

CREATE SCHEMA api;
GRANT USAGE ON SCHEMA api TO web_user;

-- The search_path is pinned and every name qualified, so that a caller can't plant its own.
CREATE FUNCTION api.send_tip(amount bigint) RETURNS jsonb LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- The gateway sets these for each transaction. A user who can send SQL could forge them: there,
    -- take session_user instead. current_user won't do, since in here it is api_owner.
    user_id text := nullif(current_setting('request.jwt.claims', true), '')::jsonb->>'sub';
    key text := nullif(current_setting('request.headers', true), '')::jsonb->>'idempotency-key';
    scope text := 'tip:' || user_id;
    claim public.idem_result;
    tip_id bigint;
BEGIN
    -- PostgREST turns SQLSTATE PTnnn into HTTP status nnn.
    IF user_id IS NULL THEN RAISE SQLSTATE 'PT401' USING MESSAGE = 'not signed in'; END IF;
    IF key IS NULL OR key !~ '\S' OR octet_length(key) > 1024 THEN
        RAISE SQLSTATE 'PT400' USING MESSAGE = 'send an Idempotency-Key header of 1 to 1,024 bytes';
    END IF;

    claim := public.idem_begin(key, to_jsonb(amount), scope => scope, ttl => '24h');
    IF claim.outcome = 'in_progress' THEN
        RAISE SQLSTATE 'PT409' USING MESSAGE = 'a request with this key is in progress';
    ELSIF claim.outcome = 'new' THEN
        INSERT INTO public.tips (user_id, amount) VALUES (user_id, amount) RETURNING id INTO tip_id;
        claim := public.idem_finish(key, jsonb_build_object('tip_id', tip_id), scope => scope);
    END IF;
    RETURN claim.response;
EXCEPTION WHEN SQLSTATE 'ID001' THEN
    RAISE SQLSTATE 'PT422' USING MESSAGE = 'this key was used with another request';
END $$;

ALTER FUNCTION api.send_tip OWNER TO api_owner;
REVOKE ALL ON FUNCTION api.send_tip FROM PUBLIC;
GRANT EXECUTE ON FUNCTION api.send_tip TO web_user;
