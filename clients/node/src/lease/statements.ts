// The calls of the SQL API that only leases need.
import type { Statement } from "../database/connection.ts";
import type { Claim, Name } from "../database/statements.ts";
import { MARK } from "./progress.ts";

const RESULT = `outcome, response::text, response_status::text AS status, encode(response_body, 'base64') AS body,
  floor(extract(epoch FROM expires_at) * 1000)::text AS expires, attempt::text, token::text, checkpoint::text`;

const inMs = (interval: string): string => `(extract(epoch FROM ${interval}::text::interval) * 1000)::text`;

/**
 * One statement stores the lease and its first checkpoint, so that no crash can part them. It does not
 * wait, but tells for how long the caller may.
 */
export function beginLease({ key, scope, request, requestBody, ttl, wait, lease }: Claim, first: string | null): Statement {
  return {
    text: `SELECT ${RESULT}, ${inMs("$6")} AS length, ${inMs("$5")} AS wait,
      CASE WHEN outcome = 'new' AND checkpoint IS NULL AND $8::text IS NOT NULL
        THEN idem_checkpoint($1::text, $8::text::jsonb, $3::text, NULL, token)::text END AS saved
      FROM idem_begin($1::text, $2::text::jsonb, $3::text, $4::text::interval,
      CASE WHEN $5::text IS NOT NULL THEN least($5::text::interval, '0') END, $6::text::interval, $7::bytea, NULL)`,
    values: [key, request, scope, ttl ?? null, wait ?? null, lease ?? null, requestBody ?? null, first],
  };
}

export function idemRecover({ key, scope }: Name, lease: string): Statement {
  return {
    text: `SELECT ${RESULT}, ${inMs("$3")} AS length FROM idem_recover($1::text, $2::text, $3::text::interval)`,
    values: [key, scope, lease],
  };
}

export function idemLookup({ key, scope }: Name): Statement {
  return { text: `SELECT ${RESULT} FROM idem_lookup($1::text, $2::text)`, values: [key, scope] };
}

export const GRANT = "GRANT SELECT (scope, key, status, expires_at, lease_expires_at, checkpoint) ON idempotency.keys";

/** The test of expires_at keeps this to the unfinished keys, by the index. A release moves a key to the back. */
export function listAbandoned(kind: string, limit: number): Statement {
  return {
    text: `SELECT coalesce(json_agg(json_build_object('scope', scope, 'key', key) ORDER BY lease_expires_at), '[]')::text AS names
      FROM (SELECT scope, key, lease_expires_at FROM idempotency.keys
            WHERE expires_at IS NULL AND status = 'abandoned' AND checkpoint @> $1::text::jsonb
            ORDER BY lease_expires_at LIMIT $2::text::bigint) AS abandoned`,
    values: [JSON.stringify({ [MARK]: 1, kind }), String(limit)],
  };
}
