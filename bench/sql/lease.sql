-- The calls that the packages make for one request, each with its commits. On the portable edition the
-- packages hash the request themselves, so @claim@ and @lease@ are given a ready fingerprint there.
--   route   a route's guard: the begin, the payment and the finish in one transaction
--   spend   the middleware: a lease, the payment with a spend, and the finish
--   reader  the payment, and before it a call of idem_spend that finds no write
CREATE FUNCTION steps(body text) RETURNS text LANGUAGE sql
RETURN CASE WHEN to_regproc('idempotency.short_lease') IS NULL
    THEN replace(replace(body, '@claim@', 'idem_begin(k, request)'), '@lease@', $$idem_begin(k, request, lease => '30s')$$)
    ELSE replace(replace(body, '@claim@', $$idempotency.short_begin(current_user, k, sha256(''), '', NULL, NULL)$$),
                 '@lease@', $$idempotency.short_lease(current_user, k, sha256(''), '', NULL, NULL, '30s')$$) END;

CALL create_timing('route', steps($$
    claim := @claim@;
    last_response := (idem_finish(k, charge(request), response_status => 201)).response; $$));

CALL create_timing('spend', steps($$
    claim := @lease@;
    COMMIT;
    last_response := charge(request);
    ASSERT idem_spend(k, token => claim.token);
    COMMIT;
    last_response := (idem_finish(k, last_response, response_status => 201, token => claim.token)).response; $$));

CALL create_timing('reader', $$
    ASSERT NOT idem_spend(k, token => claim.token);
    last_response := charge(request); $$);
