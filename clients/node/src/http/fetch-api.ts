// Converts from a Request and to a Response of the Fetch API.
import { Readable } from "node:stream";
import { type Header, override } from "./answer.ts";
import { readBody } from "./body.ts";
import type { Exchange, Outcome } from "./core.ts";

export function readRequest(req: Request): Pick<Exchange<never>, "method" | "target" | "header"> & {
  readBody(limit: number): Promise<Buffer>;
} {
  const header = (name: string): string | undefined => req.headers.get(name) ?? undefined;
  return {
    method: req.method,
    target: req.url.replace(/^[^/]*\/\/[^/]*|#.*/gs, ""),
    header,
    async readBody(limit) {
      if (req.bodyUsed) throw new Error("the request's body was read before the guard");
      return req.body ? readBody(Readable.from(req.body), header("content-encoding"), limit) : Buffer.alloc(0);
    },
  };
}

/** `earlier` are the headers that middleware has set. */
export function toResponse(earlier: Header[], { status, headers, body, replayed }: Outcome): Response {
  headers = override(earlier, replayed ? [...headers, ["idempotent-replayed", "true"]] : headers);
  const hasBody = body.length > 0 && ![204, 205, 304].includes(status);
  return new Response(hasBody ? body : null, { status, headers });
}
