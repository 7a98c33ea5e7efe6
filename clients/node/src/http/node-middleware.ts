// The middleware on Node's own request and response, for Express, Fastify and NestJS.
import type { IncomingMessage, ServerResponse } from "node:http";
import { inCallersContext, inContext } from "../database/context.ts";
import { changedSince, override, valuesOf } from "./answer.ts";
import type { Incoming, Question } from "./exchange.ts";
import { nodeBody } from "./node-body.ts";
import { bytesOf, givenHeaders, type HeaderStore, headersOf, patch, pretend } from "./node-response.ts";
import type { Head, Passage } from "./passage.ts";

/** The request of Express, or that of Fastify. */
export interface FrameworksRequest {
  method: string;
  originalUrl: string;
  headers: IncomingMessage["headers"];
  body?: unknown;
  raw?: IncomingMessage;
}

export function streamOf(req: FrameworksRequest): IncomingMessage {
  return req.raw ?? (req as unknown as IncomingMessage);
}

/** `second` is the second argument of an option such as `scope`. */
export function incomingOf(req: FrameworksRequest, second: unknown): Incoming {
  return {
    method: req.method,
    target: req.originalUrl,
    header: (name) => req.headers[name]?.toString(),
    readBody: (limit, isCompared) => nodeBody(streamOf(req), req.body, limit, isCompared),
    ask: (option: Question) => option(req as never, second as never),
  };
}

/** Runs the application, and copies its response as it goes out. Only the end is held back. */
export function pass<T>(passage: Passage, req: IncomingMessage, res: ServerResponse, store: HeaderStore, application: () => T): T {
  const before = headersOf(store);
  const [writeHead, write, end] = (["writeHead", "write", "end"] as const).map((name) => Reflect.get(res, name) as Method) as [Method, Method, Method];
  const heldBack: (() => unknown)[] = [];
  let head: Head | undefined;
  let bytesLeft = Infinity;
  let state: "copying" | "storing" | "stored" = "copying";
  let stopPretending: (() => void) | undefined;

  function add(args: unknown[]): void {
    if (state !== "copying") return;
    const bytes = bytesOf(args);
    if (!res.headersSent) res.writeHead(res.statusCode);
    passage.add(bytes);
    bytesLeft -= bytes.length;
  }

  function afterStoring(call: () => unknown, isEarly = false): void {
    heldBack.push(call);
    if (state !== "copying") return;
    state = "storing";
    // After an error that follows the response, Express destroys the socket, from which that would have left by now.
    const { socket } = res;
    const unpatch = socket && patch(socket, { destroy: (error?: Error) => (heldBack.push(() => setImmediate(() => socket.destroy(error))), socket) });
    inContext(undefined, () => void passage.end(head, isEarly).then(() => {
      state = "stored";
      stopPretending?.();
      unpatch?.();
      req.resume();
      for (const call of heldBack) call();
    }).catch((error: Error) => res.destroy(error)));
  }

  patch(res, {
    writeHead(...args: unknown[]) {
      const headers = override(headersOf(res), givenHeaders(args.at(-1)));
      const returned = writeHead.apply(res, args);
      head ??= { status: res.statusCode, headers: changedSince(before, headers) };
      bytesLeft = Number(valuesOf(headers, "content-length")[0] ?? Infinity);
      return returned;
    },
    write(...args: unknown[]) {
      add(args);
      // With its last byte, the client would have the whole response.
      if (state === "stored" || (state === "copying" && (bytesLeft > 0 || !passage.recording))) return write.apply(res, args);
      if (typeof args.at(-1) === "function") process.nextTick(args.pop() as () => void);
      afterStoring(() => write.apply(res, args), true);
      return true;
    },
    end(...args: unknown[]) {
      if (state === "stored") return end.apply(res, args);
      if (!res.headersSent && needsLength(res)) res.setHeader("Content-Length", bytesOf(args).length);
      add(args);
      stopPretending ??= pretend(res, { writableEnded: true });
      afterStoring(() => end.apply(res, args));
      return res;
    },
  });

  // A file or a stream stops without a word if the client has left.
  let piped = false;
  const check = (): void => void ((res.destroyed || res.socket?.writable === false) && (piped || res.headersSent) && passage.abandon());
  res.on("close", check).on("pipe", () => ((piped = true), check()));

  return passage.run(() => {
    // A body parser further in would otherwise go on in the socket's context.
    if (!req.readableEnded) req.emit = inCallersContext(req.emit.bind(req));
    return application();
  });
}

type Method = (this: ServerResponse, ...args: unknown[]) => unknown;

/** Node adds the length by itself only if `end` comes before the head, which we write at once. */
function needsLength(res: ServerResponse): boolean {
  return res.statusCode !== 204 && res.statusCode !== 304 && !["content-length", "transfer-encoding", "trailer"].some((name) => res.hasHeader(name));
}
