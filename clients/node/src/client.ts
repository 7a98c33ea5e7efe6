// A client that sends the same request with the same key until it has a final answer.
// It uses nothing of Node.js, so that it runs in a browser too.

export interface Send {
  /** Make it when the user decides to pay, and save it: a second click or a restart must reuse it. */
  key: string;
  method?: string;
  headers?: Record<string, string>;
  body?: string | Uint8Array | URLSearchParams | FormData | Blob;
  /** By default 20, which outlasts the 30 seconds for which a dead service keeps a key. */
  attempts?: number;
  /** The limit for one attempt. */
  timeoutMs?: number;
  firstDelayMs?: number;
  /** The limit for the backoff. A longer Retry-After ends the attempts. */
  maxDelayMs?: number;
}

/**
 * The request may or may not have taken effect. Send it again later, with the same key.
 *
 * @example
 * if (error instanceof OutcomeUnknown) await outbox.save(error.key, order);
 */
export class OutcomeUnknown extends Error {
  override name = "OutcomeUnknown";

  constructor(readonly key: string, cause: unknown) {
    super(`no final answer for the idempotency key ${key}`, { cause });
  }
}

/**
 * Sends a request with its key until it has a final answer, or throws OutcomeUnknown. A service on
 * another origin must allow the header Idempotency-Key, and expose Idempotent-Replayed and Retry-After.
 *
 * @example
 * const headers = { "Content-Type": "application/json" };
 * const response = await sendWithRetries("/orders", { key: order.key, headers, body: JSON.stringify(order) });
 */
export async function sendWithRetries(url: string, send: Send): Promise<Response> {
  const { key, method = "POST", body, attempts = 20, timeoutMs = 10_000 } = send;
  const { firstDelayMs = 100, maxDelayMs = 10_000 } = send;
  const headers = new Headers(send.headers);
  headers.set("Idempotency-Key", `"${key.replace(/["\\]/g, "\\$&")}"`);

  for (let attempt = 1; ; attempt++) {
    // Outside the try: a malformed request is not worth a retry.
    const request = new Request(url, { method, headers, body });
    let failure: unknown;
    let askedDelayMs = 0;
    try {
      const response = await fetch(request, { signal: AbortSignal.timeout(timeoutMs) });
      // The connection can also break in the middle of the body.
      const content = response.body && (await response.arrayBuffer());
      if (isFinal(response)) return new Response(content, response);
      failure = new Error(`HTTP status ${response.status}`);
      askedDelayMs = retryAfterMs(response);
    } catch (error) {
      failure = error;
    }
    if (attempt >= attempts || askedDelayMs > maxDelayMs) throw new OutcomeUnknown(key, failure);

    // Random, so that clients which failed together don't return together.
    const delayMs = askedDelayMs + Math.random() * Math.min(maxDelayMs, firstDelayMs * 2 ** (attempt - 1));
    await new Promise((resolve) => setTimeout(resolve, delayMs));
  }
}

function isFinal({ status, headers }: Response): boolean {
  if (headers.get("Idempotent-Replayed") === "true") return true;
  // "In progress" need not have Retry-After. An application's own 409 comes back as a replay.
  return status < 500 && ![408, 409, 429].includes(status);
}

/** The header holds seconds or a date. */
function retryAfterMs({ headers }: Response): number {
  const value = headers.get("Retry-After") ?? "";
  const delay = /^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now();
  return delay > 0 ? delay : 0;
}
