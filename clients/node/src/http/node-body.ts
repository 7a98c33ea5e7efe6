// Gets the body of Node's request, whether or not a body parser has read it.
import type { IncomingMessage } from "node:http";
import { finished } from "node:stream";
import { warn } from "../options.ts";
import { BodyGone, decoded, endedEarly, readBody, tooLarge } from "./body.ts";
import { keptBytes } from "./kept-body.ts";
import { isJson, mediaTypeOf } from "./stored-request.ts";

const CURE = "mount keepBody() before every body parser";

/** For a route's guard that comes after the middleware. */
const peeked = new WeakMap<IncomingMessage, Buffer>();

/** `parsed` is what the framework has as the body. */
export async function nodeBody(req: IncomingMessage, parsed: unknown, limit: number, isCompared: boolean): Promise<Buffer> {
  const coding = req.headers["content-encoding"];
  if (!req.readableDidRead) {
    if (req.readableEnded) return Buffer.alloc(0);
    // A middleware that listens to the stream would get bytes twice if they were put back.
    return req.readableFlowing ? readBody(req, coding, limit) : decoded(() => peek(req, limit), coding, limit);
  }
  const kept = peeked.get(req) ?? await keptBytes(req, limit);
  if (kept && kept.length > limit) throw tooLarge(limit);
  if (kept) return decoded(() => kept, coding, limit);

  const body = Buffer.isBuffer(parsed) ? parsed : jsonOf(req, parsed);
  if (body.length > limit) throw tooLarge(limit);
  if (isCompared && body !== parsed) {
    warn("a body parser ran before the guard, so requests are compared by req.body, and a middleware that " +
      `changes req.body can make a retry fail or another request replay: ${CURE}`);
  }
  return body;
}

/** Reads the bytes and puts them back, for a parser that runs inside the handler. Resume the stream after that, or it never ends. */
function peek(req: IncomingMessage, limit: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    const stop = finished(req, (error) => (error ? reject(endedEarly()) : resolve(Buffer.concat(chunks))));
    req.on("readable", function read() {
      // The rest of a long body is read and dropped, since closing the stream would lose our answer too.
      for (let chunk; (chunk = req.read() as Buffer | null); ) {
        length += chunk.length;
        if (length > limit) reject(tooLarge(limit));
        else chunks.push(chunk);
      }
      if (!req.complete || length > limit || length < Number(req.headers["content-length"])) return;
      stop();
      const bytes = Buffer.concat(chunks);
      peeked.set(req, bytes);
      req.off("readable", read).unshift(bytes);
      resolve(bytes);
    });
  });
}

/** Writes the parsed body as JSON again, if no two requests can then look alike. */
function jsonOf(req: IncomingMessage, parsed: unknown): Buffer {
  const contentType = req.headers["content-type"] ?? "";
  const wasJson = isJson(mediaTypeOf(contentType));
  const gone = (why: string): BodyGone => new BodyGone(`${why}: ${CURE}`, wasJson);
  if (parsed === undefined || !wasJson || /charset=(?!"?utf-8)/i.test(contentType)) {
    throw gone("a body parser read the request before the guard");
  }
  // The value that a replacer is given has been through toJSON already.
  return Buffer.from(JSON.stringify(parsed, function (this: Record<string, unknown>, name, value: unknown) {
    if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
      throw gone("the body parser has rounded a number of the body");
    }
    if (!showsAll(this[name])) throw gone("req.body holds a value that JSON cannot show, such as a Set or a class with methods");
    return value;
  }));
}

function showsAll(value: unknown): boolean {
  if (typeof value !== "object") return !["function", "symbol", "bigint"].includes(typeof value) && !Number.isNaN(value);
  if (value === null || Array.isArray(value) || value instanceof Date) return true;
  // A class may hide fields, but without a method or an accessor nothing can read them.
  for (let type: unknown = Object.getPrototypeOf(value); type && Object.getPrototypeOf(type); type = Object.getPrototypeOf(type)) {
    if (Reflect.ownKeys(type).some((member) => member !== "constructor")) return false;
    if (Reflect.ownKeys(type.constructor).some((member) => !["length", "name", "prototype"].includes(member as string))) return false;
  }
  return Reflect.ownKeys(value).length === Object.keys(value).length && typeof (value as { toJSON?: unknown }).toJSON !== "function";
}
