// Converts from a Request and to a Response of the Fetch API, and copies a Response as it goes out.
import { Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { changedSince, type Header, override } from "./answer.ts";
import { readBody } from "./body.ts";
import type { Incoming, Outcome } from "./exchange.ts";
import type { Passage } from "./passage.ts";

export function incomingOf(req: Request, context: unknown): Incoming {
  const header = (name: string): string | undefined => req.headers.get(name) ?? undefined;
  return {
    method: req.method,
    target: req.url.replace(/^[^/]*\/\/[^/]*|#.*/gs, ""),
    header,
    async readBody(limit) {
      if (req.bodyUsed) throw new Error("the request's body was read before the guard");
      if (!req.body) return Buffer.alloc(0);
      return readBody(Readable.from(req.clone().body!), header("content-encoding"), limit).catch((error) => {
        drop(req);
        throw error;
      });
    },
    async ask(option, mayReadBody) {
      const given = mayReadBody && !req.bodyUsed ? req.clone() : req;
      try {
        return await option(given as never, context as never);
      } finally {
        if (given !== req) drop(given);
      }
    },
  };
}

/** The one of two clones that is not read would keep all that the other reads. */
function drop(req: Request): void {
  req.body?.cancel().catch(() => {});
}

/** `earlier` are the headers that middleware has set. */
export function toResponse(earlier: Header[], { status, headers, body, replayed }: Outcome): Response {
  headers = override(earlier, replayed ? [...headers, ["idempotent-replayed", "true"]] : headers);
  const hasBody = body.length > 0 && ![204, 205, 304].includes(status);
  return new Response(hasBody ? body : null, { status, headers });
}

/** Returns a Response like the application's, whose end waits for the passage's. */
export async function recorded(passage: Passage, earlier: Header[], response: Response): Promise<Response> {
  const { status, statusText, headers, body } = response;
  const head = { status, headers: changedSince(earlier, [...headers]) };
  if (!body || !passage.recording) return passage.end(head).then(() => response);

  const reader = (body as ReadableStream<Uint8Array>).getReader();
  let bytesLeft = Number(headers.get("content-length") ?? Infinity);
  let cancelled = false;

  async function read(): Promise<Uint8Array | undefined> {
    const { value } = await passage.run(() => reader.read()).catch((error: Error) => passage.end().then(() => Promise.reject(error)));
    if (value) passage.add(value);
    return value;
  }

  // A body that is there at once is stored even if the client has left, and keeps its length.
  const ready: Uint8Array[] = [];
  const later = setImmediate("later" as const);
  let next: Promise<Uint8Array | undefined> | undefined = read();
  while (passage.recording) {
    const chunk = await Promise.race([next.catch(() => later), later]);
    if (chunk === "later") break;
    if (!chunk) return passage.end(head).then(() => new Response(Buffer.concat(ready), { status, statusText, headers }));
    ready.push(chunk);
    next = read();
  }
  next.catch(() => {});

  return new Response(new ReadableStream<Uint8Array>({
    async pull(controller) {
      let chunk = ready.shift();
      if (!chunk) [chunk, next] = [await (next ?? read()), undefined];
      if (cancelled) return;
      // With its last byte, the client would have the whole response.
      if (!chunk || (bytesLeft -= chunk.length) <= 0) await passage.end(head, Boolean(chunk));
      if (chunk) controller.enqueue(chunk);
      else controller.close();
    },
    cancel(reason) {
      cancelled = true;
      passage.abandon();
      return reader.cancel(reason);
    },
  }, { highWaterMark: 0 }), { status, statusText, headers });
}
