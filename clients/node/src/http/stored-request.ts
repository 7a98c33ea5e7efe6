// Turns a request into the arguments of idem_begin. Stored keys depend on every byte that this
// file makes: docs/format.md describes the format, and clients/suite/vectors.json pins it.
import { buffer } from "node:stream/consumers";
import { MIMEType, TextDecoder } from "node:util";
import { messageOf } from "../errors.ts";
import { Busboy } from "./busboy.ts";
import { Problem, refusal } from "./problem.ts";

export interface StoredRequest {
  request: string | null;
  requestBody: Buffer;
  /** What version 0.1.0 passed as request_body. */
  releasedRequestBody: Buffer;
  /** The parsed body, if it is JSON. */
  json: unknown;
}

const MEDIA_TYPE = /^[a-z\d][\w!#$&^-]{0,126}\/[a-z\d][\w!#$&^.+-]{0,126}$/;

const MAX_PARTS = 1000;

const UTF8 = new TextDecoder("utf-8", { fatal: true });

export function mediaTypeOf(contentType: string): string | false {
  const type = contentType.split(";", 1)[0]!.trim().toLowerCase();
  return MEDIA_TYPE.test(type) && type;
}

export function isJson(mediaType: string | false | null): boolean {
  return mediaType === "application/json" || String(mediaType).endsWith("+json");
}

export async function storedRequest(method: string, target: string, contentType: string, body: Buffer): Promise<StoredRequest> {
  const [path, query = ""] = target.split(/\?(.*)/s);
  const mediaType = body.length > 0 ? mediaTypeOf(contentType) : null;
  const head = Buffer.from(JSON.stringify([method, path, mediaType, sortedFields(query)]));
  if (isJson(mediaType)) {
    const { text, json } = readJson(contentType, body);
    return { request: forJsonb(text), requestBody: head, releasedRequestBody: head, json };
  }

  const plain = Buffer.concat([head, body]);
  let requestBody = plain;
  if (mediaType === "application/x-www-form-urlencoded") {
    requestBody = Buffer.concat([head, Buffer.from(sortedFields(body.toString("latin1")).join("&"), "latin1")]);
  } else if (mediaType === "multipart/form-data") {
    requestBody = await sortedParts(contentType, body).then((parts) => Buffer.concat([head, ...parts]), (error) => {
      if (error instanceof Problem) throw error;
      return plain;
    });
  }
  return { request: null, requestBody, releasedRequestBody: plain, json: undefined };
}

function sortedFields(text: string): string[] {
  return text
    .split("&")
    .map((field) => ({ field, name: field.split("=", 1)[0]! }))
    .sort((a, b) => +(a.name > b.name) - +(a.name < b.name))
    .map(({ field }) => field);
}

export function readJson(contentType: string, body: Buffer): { text: string; json: unknown } {
  try {
    const charset = contentType.includes(";") ? new MIMEType(contentType).params.get("charset") : null;
    const decoder = charset === null ? UTF8 : new TextDecoder(charset, { fatal: true });
    // Unless they stream, some versions of Node.js decode windows-1252 wrongly.
    const text = decoder.encoding === "utf-8" ? decoder.decode(body) : decoder.decode(body, { stream: true }) + decoder.decode();
    return { text, json: JSON.parse(text) };
  } catch (error) {
    if (error instanceof RangeError) throw refusal("body-unsupported", "The body's charset is not supported.");
    throw refusal("body-invalid", `The body is not valid JSON: ${messageOf(error)}`);
  }
}

/**
 * Works on the text, because parsing rounds integers past 2^53. Each string is encoded a second
 * time, because jsonb refuses \u0000 and unpaired surrogates.
 */
function forJsonb(text: string): string {
  // Without an escape, the second encoding only adds the inner quotes.
  if (!text.includes("\\")) return text.replace(/"([^"]*)"/g, '"\\"$1\\""');
  // A pattern for a whole string would need a stack frame for each escape.
  const pieces: string[] = [];
  let done = 0;
  for (let start; (start = text.indexOf('"', done)) >= 0; ) {
    let end = start + 1;
    while (text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
    pieces.push(text.slice(done, start), JSON.stringify(JSON.stringify(JSON.parse(text.slice(start, (done = end + 1))))));
  }
  return pieces.join("") + text.slice(done);
}

export async function parseForm(contentType: string, body: Buffer): Promise<FormData> {
  try {
    return await new Response(body, { headers: { "Content-Type": contentType } }).formData();
  } catch {
    throw refusal("body-invalid", "The body is not a valid form.");
  }
}

/** Rejects a body that is not well-formed. */
async function sortedParts(contentType: string, body: Buffer): Promise<Buffer[]> {
  const delimiter = `\r\n--${new MIMEType(contentType).params.get("boundary")}`;
  const sent = `\r\n${body.toString("latin1")}`.split(delimiter, MAX_PARTS + 3).length - 2;
  if (sent > MAX_PARTS) throw refusal("body-too-large", `The body has too many parts. The limit is ${MAX_PARTS}.`);

  const parts: { name: string; filename?: string; type: string; content: Promise<Buffer> }[] = [];
  await new Promise((resolve, reject) => {
    // As a file, a part keeps its bytes. As a field it would be decoded.
    new Busboy({ headers: { "content-type": contentType }, isPartAFile: () => true, preservePath: true })
      .on("file", (name, stream, filename, _encoding, type) => {
        const content = buffer(stream);
        content.catch(reject);
        parts.push({ name, filename, type, content });
      })
      .on("finish", resolve)
      .on("error", reject)
      .end(body);
  });

  // Busboy skips a part that it cannot read, and such a part must still count.
  if (parts.length === 0 || parts.length !== sent || parts.some(({ name }) => typeof name !== "string")) {
    throw new Error("a part has no name");
  }

  const encoded = await Promise.all(parts.map(async ({ name, filename = null, type, content }) => {
    const bytes = await content;
    return { name: Buffer.from(name), pieces: [Buffer.from(JSON.stringify([name, filename, type, bytes.length])), bytes] };
  }));
  return encoded.sort((a, b) => a.name.compare(b.name)).flatMap(({ pieces }) => pieces);
}
