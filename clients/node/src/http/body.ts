// Reads a request's body, within its limit.
import { finished, type Readable } from "node:stream";
import { promisify } from "node:util";
import { brotliDecompress, gunzip, inflate } from "node:zlib";
import { messageOf } from "../errors.ts";
import { type Problem, refusal } from "./problem.ts";

const DECOMPRESSORS = new Map([
  ["gzip", promisify(gunzip)],
  ["deflate", promisify(inflate)],
  ["br", promisify(brotliDecompress)],
]);

/** A body parser has read the request, and its bytes cannot be had. */
export class BodyGone extends Error {
  constructor(message: string, readonly wasJson: boolean) {
    super(message);
  }
}

export function tooLarge(limit: number): Problem {
  return refusal("body-too-large", `The body is too large. The limit is ${limit} bytes.`);
}

export function endedEarly(): Problem {
  return refusal("body-invalid", "The body ended early.");
}

export function readBody(stream: Readable, coding: string | undefined, limit: number): Promise<Buffer> {
  return decoded(() => readBytes(stream, limit), coding, limit);
}

export async function decoded(read: () => Buffer | Promise<Buffer>, coding: string | undefined, limit: number): Promise<Buffer> {
  coding = coding?.toLowerCase() || "identity";
  const decompress = DECOMPRESSORS.get(coding);
  if (!decompress && coding !== "identity") {
    throw refusal("body-unsupported", "The body's content encoding is not supported. Use gzip, deflate or br.", {
      "Accept-Encoding": [...DECOMPRESSORS.keys()].join(", "),
    });
  }
  const bytes = await read();
  if (!decompress || bytes.length === 0) return bytes;
  return decompress(bytes, { maxOutputLength: limit }).catch((error: NodeJS.ErrnoException) => {
    if (error.code === "ERR_BUFFER_TOO_LARGE") throw tooLarge(limit);
    throw refusal("body-invalid", `The body cannot be decompressed: ${messageOf(error)}`);
  });
}

function readBytes(stream: Readable, limit: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    // The rest of a long body is read and dropped, since closing the stream would lose our answer too.
    stream.on("data", (chunk: Buffer) => {
      if (length > limit) return;
      length += chunk.length;
      if (length > limit) reject(tooLarge(limit));
      else chunks.push(chunk);
    }).resume();
    finished(stream, (error) => {
      if (error) reject(endedEarly());
      else resolve(Buffer.concat(chunks));
    });
  });
}
