// Refusals, as RFC 9457 describes them. docs/http.md lists their types.
import { STATUS_CODES } from "node:http";

/**
 * A refusal. Throwing one from a handler rolls its work back and leaves the key free.
 *
 * @example
 * if (!json?.item) throw new Problem(400, "The item is missing.");
 */
export class Problem extends Error {
  override name = "Problem";

  constructor(
    readonly status: number,
    detail: string,
    readonly headers: Record<string, string> = {},
    readonly type = "about:blank",
  ) {
    super(detail);
  }
}

export type FormatProblem = (problem: Problem) => Response | Promise<Response>;

const STATUSES = {
  "key-missing": 400,
  "key-invalid": 400,
  "body-invalid": 400,
  "in-progress": 409,
  "body-too-large": 413,
  "body-unsupported": 415,
  "key-reused": 422,
  "failed": 500,
  "interrupted": 500,
  "conflict": 503,
  "unavailable": 503,
};

type Refusal = keyof typeof STATUSES;

const TYPE = "urn:idempotency:";

export function refusal(name: Refusal, detail: string, headers: Record<string, string> = {}): Problem {
  const status = STATUSES[name];
  return new Problem(status, detail, status === 409 || status === 503 ? { "Retry-After": "1" } : headers, TYPE + name);
}

export function isRefusal(problem: Problem | undefined, ...names: Refusal[]): boolean {
  return names.some((name) => problem?.type === TYPE + name);
}

/** The IETF draft asks that these refusals link to the service's documentation. */
export function withLink(problem: Problem, url: string | undefined): Problem {
  if (url === undefined || !isRefusal(problem, "key-missing", "key-invalid", "body-invalid", "key-reused")) return problem;
  const { status, message, headers, type } = problem;
  return new Problem(status, message, { ...headers, Link: `<${url}>; rel="describedby"; type="text/html"` }, type);
}

export function inProgress(): Problem {
  return refusal("in-progress", "A request with this key is in progress.");
}

export function interrupted(): Problem {
  const detail = "An earlier attempt with this key did work, but its response was lost. The work is not repeated.";
  return refusal("interrupted", detail, { "Idempotent-Replayed": "true" });
}

export function failure(): Problem {
  return refusal("failed", "The request failed. Retry it with the same key.");
}

/**
 * A problem for a handler to return, so that it is stored and replayed, as a decline should be.
 *
 * @example
 * if (balance < amount) return problemResponse(402, "The balance is too low.");
 */
export function problemResponse(status: number, detail: string): Response {
  return problemJson(new Problem(status, detail));
}

export function problemJson({ type, status, message: detail }: Problem): Response {
  const headers = { "Content-Type": "application/problem+json" };
  return Response.json({ type, title: STATUS_CODES[status], status, detail }, { status, headers });
}
