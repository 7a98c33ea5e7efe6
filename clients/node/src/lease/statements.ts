// The calls of the SQL API that only leases need.
import { type Claim, CLAIM_COLUMNS, type Name, type Statement } from "../database/statements.ts";
import { MARK } from "./progress.ts";

const inMs = (interval: string): string => `(extract(epoch FROM ${interval}::text::interval) * 1000)::text`;

export interface LeaseClaim extends Claim {
  /** For the middleware. If its lease is lost in a crash, the spend fails, so the commit need not wait for the disk. */
  toSpend?: boolean;
}

const NO_WAIT = "CASE WHEN $5::text IS NOT NULL THEN least($5::text::interval, '0') END";
const BEGIN = `idem_begin($1::text, $2::text::jsonb, $3::text, $4::text::interval, ${NO_WAIT}, $6::text::interval, $7::bytea, NULL)`;
const SHORT_BEGIN = `idempotency.short_lease(current_user, $1::text, $2::bytea, $3::text, $4::text::interval, ${NO_WAIT}, $6::text::interval)`;
const COLUMNS = `${CLAIM_COLUMNS}, ${inMs("$6")} AS length, ${inMs("$5")} AS wait`;
// The call that is never made fails on a database without that function, before the application has run.
const TO_SPEND = `SELECT ${COLUMNS}, pg_catalog.set_config('synchronous_commit', 'off', true) AS sync,
  CASE WHEN false THEN idem_spend('')::text END AS recent`;
const TEXTS = {
  plain: `SELECT ${COLUMNS}, CASE WHEN outcome = 'new' AND checkpoint IS NULL AND $8::text IS NOT NULL
    THEN idem_checkpoint($1::text, $8::text::jsonb, $3::text, NULL, token)::text END AS saved FROM ${BEGIN}`,
  toSpend: `${TO_SPEND} FROM ${BEGIN}`,
  short: `${TO_SPEND} FROM ${SHORT_BEGIN}`,
};

/**
 * One statement stores the lease and its first checkpoint, so that no crash can part them. It does not
 * wait, but tells for how long the caller may. A fingerprint takes the portable edition's short way.
 */
export function beginLease(claim: LeaseClaim, lease: string, first: string | null, fingerprint?: Buffer): Statement {
  const { key, scope, request, requestBody = null, ttl = null, wait = null, toSpend } = claim;
  if (fingerprint) return { text: TEXTS.short, values: [key, fingerprint, scope, ttl, wait, lease] };
  const values = [key, request, scope, ttl, wait, lease, requestBody];
  return toSpend ? { text: TEXTS.toSpend, values } : { text: TEXTS.plain, values: [...values, first] };
}

const SPEND = "SELECT nullif(idem_spend($1::text, $2::text, $3::text::uuid, $4::text::boolean), false)::text AS wrote";

export function idemSpend({ key, scope }: Name, token: string, force: boolean): Statement {
  return { text: SPEND, values: [key, scope, token, String(force)] };
}

export function idemCheckpoint({ key, scope, lease }: Name & { lease?: string }, checkpoint: string | null, token: string): Statement {
  const text = "SELECT idem_checkpoint($1::text, $2::text::jsonb, $3::text, $4::text::interval, $5::text::uuid)::text";
  return { text, values: [key, checkpoint, scope, lease ?? null, token] };
}

export function idemRelease({ key, scope }: Name, token: string): Statement {
  return { text: "SELECT idem_release($1::text, $2::text, $3::text::uuid)::text", values: [key, scope, token] };
}

export function idemForget({ key, scope }: Name, token: string): Statement {
  return { text: "SELECT idem_forget($1::text, $2::text, $3::text::uuid)::text AS forgotten", values: [key, scope, token] };
}

export function idemExtend({ key, scope }: Name, token: string, ttl: string): Statement {
  return { text: "SELECT idem_extend($1::text, $2::text::interval, $3::text, $4::text::uuid)::text", values: [key, ttl, scope, token] };
}

/** The lease that it takes is over at once, so that a lookup shows whether the key is spent. */
export function idemRecover({ key, scope }: Name, lease: string): Statement {
  return {
    text: `SELECT ${CLAIM_COLUMNS}, ${inMs("$3")} AS length FROM idem_recover($1::text, $2::text, '1 microsecond')`,
    values: [key, scope, lease],
  };
}

export function idemLookup({ key, scope }: Name): Statement {
  return { text: `SELECT ${CLAIM_COLUMNS} FROM idem_lookup($1::text, $2::text)`, values: [key, scope] };
}

export const GRANT = "GRANT SELECT (scope, key, status, created_at, expires_at, lease_expires_at, checkpoint) ON idempotency.keys";

/** The test of expires_at keeps this to the unfinished keys, by the index. A release moves a key to the back. */
export function listAbandoned(kind: string, limit: number, maxAge: string): Statement {
  return {
    text: `WITH abandoned AS (
        SELECT json_build_object('scope', scope, 'key', key) AS name, lease_expires_at, created_at < now() - $3::text::interval AS late
        FROM idempotency.keys WHERE expires_at IS NULL AND status = 'abandoned' AND checkpoint @> $1::text::jsonb)
      SELECT to_json(ARRAY(SELECT name FROM abandoned WHERE NOT late ORDER BY lease_expires_at LIMIT $2::text::bigint))::text AS names,
        to_json(ARRAY(SELECT name FROM abandoned WHERE late ORDER BY lease_expires_at DESC LIMIT 10))::text AS examples,
        (SELECT count(*) FROM abandoned WHERE late)::text AS overdue`,
    values: [JSON.stringify({ [MARK]: 1, kind }), String(limit), maxAge],
  };
}
