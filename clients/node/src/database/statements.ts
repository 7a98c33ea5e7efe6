// The calls of the SQL API. JSON goes as text, because postgres.js would encode a jsonb parameter again.

/** Every parameter and column is text or bytea, so that no driver or type parser converts one. */
export interface Statement {
  text: string;
  values: (string | Buffer | null)[];
  /** A PostgreSQL interval: how long the statement may wait for another attempt. */
  wait?: string;
}

export function plain(text: string): Statement {
  return { text, values: [] };
}

export interface Name {
  key: string;
  scope: string;
}

export interface Claim extends Name {
  request: string | null;
  requestBody?: Buffer;
  ttl?: string;
  wait?: string;
  lease?: string;
}

function expires(time: string): string {
  return `floor(extract(epoch FROM ${time}) * 1000)::text AS expires`;
}

/** What a route without a lease reads. Each column costs the database time, even when it is null. */
export const REPLAY_COLUMNS = `outcome, response::text, response_status::text AS status, encode(response_body, 'base64') AS body,
  ${expires("expires_at")}`;

export const CLAIM_COLUMNS = `${REPLAY_COLUMNS}, attempt::text, token::text, checkpoint::text`;

// Each column's name is one word, which a driver's camel-casing leaves alone. The two calls that
// every request makes give all their arguments by position, which is the quickest to parse. Their
// texts are made once, since a new string would be hashed anew for each lookup.
const BEGIN_CALL = "idem_begin($1::text, $2::text::jsonb, $3::text, $4::text::interval, $5::text::interval, $6::text::interval, $7::bytea, NULL)";
const BEGIN = { claim: `SELECT ${CLAIM_COLUMNS} FROM ${BEGIN_CALL}`, replay: `SELECT ${REPLAY_COLUMNS} FROM ${BEGIN_CALL}` };
const FINISH = `SELECT ${expires("(idem_finish($1::text, $2::text::jsonb, $3::text, $4::text::integer, $5::bytea, $6::text::uuid)).expires_at")}`;

export function idemBegin({ key, scope, request, requestBody, ttl, wait, lease }: Claim, columns: keyof typeof BEGIN = "claim"): Statement {
  return {
    text: BEGIN[columns],
    values: [key, request, scope, ttl ?? null, wait ?? null, lease ?? null, requestBody ?? null],
    wait,
  };
}

export function idemFinish(
  { key, scope }: Name,
  response: string | null,
  { status, body, token }: { status?: number; body?: Buffer; token?: string },
): Statement {
  return {
    text: FINISH,
    values: [key, response, scope, status?.toString() ?? null, body ?? null, token ?? null],
  };
}

export function idemOnce({ key, scope, request, ttl }: Claim): Statement {
  return {
    text: "SELECT idem_once($1::text, $2::text::jsonb, scope => $3::text, ttl => $4::text::interval)::text AS first",
    values: [key, request, scope, ttl ?? null],
  };
}
