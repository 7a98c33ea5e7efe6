// Copies a request's bytes while a body parser reads them, for a guard that comes later.
import type { IncomingMessage } from "node:http";
import { finished } from "node:stream/promises";
import { endedEarly, tooLarge } from "./body.ts";

/** The largest maxBody of any guard, by the header that holds its key. */
const limits = new Map<string, number>();

const copies = new WeakMap<IncomingMessage, { chunks: Buffer[]; length: number; limit: number }>();

export function keepFor(header: string, maxBody: number): void {
  limits.set(header, Math.max(maxBody, limits.get(header) ?? 0));
}

/**
 * A middleware that lets the guard compare a request's own bytes, whatever a body parser or a
 * validator makes of them. Mount it first. It keeps nothing of a request without a key, and
 * nothing past the largest `maxBody` of your guards.
 *
 * @example
 * app.use(keepBody());
 * app.use(express.json(), express.urlencoded());
 *
 * @example
 * fastify.addHook("onRequest", keepBody());
 */
export function keepBody(): (req: IncomingMessage | { raw: IncomingMessage }, res: unknown, next: () => void) => void {
  return (given, _res, next) => {
    const req = "httpVersion" in given ? given : given.raw;
    let limit = 0;
    for (const [header, maxBody] of limits) if (req.headers[header] !== undefined) limit = Math.max(limit, maxBody);
    if (limit > 0 && !req.readableDidRead && !copies.has(req)) copy(req, limit);
    next();
  };
}

function copy(req: IncomingMessage, limit: number): void {
  const kept = { chunks: [] as Buffer[], length: 0, limit };
  copies.set(req, kept);
  const emit = req.emit.bind(req) as (event: string, ...args: unknown[]) => boolean;
  // Every way of reading emits "data". A listener would start the flow before the parser is there.
  req.emit = (event: string, ...args: unknown[]) => {
    if (event === "data") {
      const chunk = typeof args[0] === "string" ? Buffer.from(args[0], req.readableEncoding!) : (args[0] as Buffer);
      kept.length += chunk.length;
      if (kept.length > limit) kept.chunks = [];
      else kept.chunks.push(Buffer.from(chunk));
    }
    return emit(event, ...args);
  };
}

/** The bytes as they were sent, or nothing if keepBody has not seen this request. */
export async function keptBytes(req: IncomingMessage, limit: number): Promise<Buffer | undefined> {
  const kept = copies.get(req);
  if (!kept) return undefined;
  if (!req.readableEnded) {
    await finished(req.resume()).catch(() => Promise.reject(endedEarly()));
  }
  limit = Math.min(limit, kept.limit);
  if (kept.length > limit) throw tooLarge(limit);
  return Buffer.concat(kept.chunks);
}
