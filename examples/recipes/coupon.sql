-- One coupon for each user and campaign. The client sends no key: the campaign is the key.

CREATE TABLE coupons (code uuid PRIMARY KEY, user_id bigint NOT NULL, campaign text NOT NULL);

CREATE PROCEDURE issue_coupon(user_id bigint, campaign text, OUT code uuid) LANGUAGE plpgsql AS $$
DECLARE
    scope text := 'coupon:' || user_id;
    -- "Once" lasts as long as the key does, so the ttl must outlast the campaign.
    claim idem_result := idem_begin(campaign, scope => scope, ttl => '100 years', wait => '10s');
BEGIN
    CASE claim.outcome
        WHEN 'new' THEN
            code := gen_random_uuid();
            INSERT INTO coupons VALUES (code, user_id, campaign);
            PERFORM idem_finish(campaign, jsonb_build_object('code', code), scope => scope);
        WHEN 'replay' THEN
            code := claim.response->>'code';
        WHEN 'in_progress' THEN
            RAISE lock_not_available USING MESSAGE = 'the coupon is being issued; try again';
    END CASE;
END $$;
