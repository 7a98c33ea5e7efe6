// The short way of the portable edition: the fingerprint is computed here, and the request never
// reaches the database. docs/architecture.md specifies the bytes, which must equal the database's.
import { createHash } from "node:crypto";
import { type Claim, REPLAY_COLUMNS, type Statement } from "../database/statements.ts";

// Within these limits the database refuses no JSON, and the event loop is not held for long. Past
// them, the database decides.
const MAX_LENGTH = 300_000;
const MAX_DEPTH = 64;
const MAX_DIGITS = 400;

const SHORT_BEGIN = `SELECT ${REPLAY_COLUMNS} FROM idempotency.short_begin(current_user, $1::text, $2::bytea, $3::text,
  $4::text::interval, $5::text::interval)`;

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[-+.\w]+/g;
const NUMBER = /^(-?)(\d+)\.?(\d*)(?:e(.+))?$/i;

/** In place of idem_begin, unless the database must judge the request. */
export function shortBegin({ key, scope, request, requestBody, ttl, wait }: Claim & { requestBody: Buffer }): Statement | undefined {
  const digest = fingerprint(request, requestBody);
  return digest && {
    text: SHORT_BEGIN,
    values: [key, digest, scope, ttl ?? null, wait ?? null],
    wait,
  };
}

/** Takes what `storedRequest` gives: valid JSON, whose only escapes are those of `"` and `\`. */
export function fingerprint(request: string | null, body: Buffer): Buffer | undefined {
  const encoded = request === null ? "-" : encodeJson(request);
  if (encoded === undefined) return undefined;
  return createHash("sha256").update(`${encoded}b${int32(body.length)}`, "latin1").update(body).digest();
}

/** From here on, each character of a string is a byte. JSON.parse would round the numbers. */
function encodeJson(json: string): string | undefined {
  if (json.length > MAX_LENGTH) return undefined;
  const outer: string[][] = [];
  let parts: string[] = [];
  const bytes = Buffer.byteLength(json) === json.length ? json : Buffer.from(json).toString("latin1");
  for (const token of bytes.match(TOKEN)!) {
    if (token === "[" || token === "{") {
      if (outer.push(parts) > MAX_DEPTH) return undefined;
      parts = [];
      continue;
    }
    let encoded;
    if (token === "]" || token === "}") {
      encoded = token === "]" ? `a${int32(parts.length)}${parts.join("")}` : encodeObject(parts);
      parts = outer.pop()!;
    } else {
      encoded = encodeScalar(token);
    }
    if (encoded === undefined) return undefined;
    parts.push(encoded);
  }
  return parts[0];
}

/** The last of two members with one name wins. An encoded name starts with its length, so it sorts rightly. */
function encodeObject(parts: string[]): string {
  const places: number[] = [];
  for (let i = 0; i < parts.length; i += 2) places.push(i);
  places.sort((a, b) => (parts[a]! < parts[b]! ? -1 : +(parts[a] !== parts[b])));
  const last = places.filter((place, i) => i === places.length - 1 || parts[place] !== parts[places[i + 1]!]);
  return last.reduce((encoded, place) => encoded + parts[place]! + parts[place + 1]!, `o${int32(last.length)}`);
}

function encodeScalar(token: string): string | undefined {
  if (token === "null" || token === "true" || token === "false") return token[0];
  if (token[0] !== '"') return encodeNumber(token);
  const bytes = JSON.parse(token) as string;
  return `s${int32(bytes.length)}${bytes}`;
}

function encodeNumber(token: string): string | undefined {
  const [, minus, whole = "", fraction = "", exponent = "0"] = NUMBER.exec(token)!;
  if (token.length > MAX_DIGITS || Math.abs(Number(exponent)) > MAX_DIGITS) return undefined;
  const significant = (whole + fraction).replace(/^0+/, "");
  if (significant === "") return "d\0\0\0\0\0\0";

  // The digits go in groups of four, counted from the decimal point.
  const beforePoint = significant.length - fraction.length + Number(exponent);
  const weight = Math.ceil(beforePoint / 4) - 1;
  const digits = "0".repeat(4 * (weight + 1) - beforePoint) + significant.replace(/0+$/, "");
  let encoded = `d${int16(Math.ceil(digits.length / 4))}${int16(weight)}${int16(minus ? 0x4000 : 0)}`;
  for (let i = 0; i < digits.length; i += 4) encoded += int16(Number(digits.slice(i, i + 4).padEnd(4, "0")));
  return encoded;
}

function int16(value: number): string {
  return String.fromCharCode((value >> 8) & 255, value & 255);
}

function int32(value: number): string {
  return int16(value >> 16) + int16(value);
}
