// A response as it is stored, and the rules for combining its headers.
import { validateHeaderValue } from "node:http";
import { InvalidInput, TransactionMisuse } from "../errors.ts";
import type { Result } from "../lease/held.ts";
import { type FormatProblem, type Problem, problemJson } from "./problem.ts";

export type Header = [name: string, value: string];

export interface Answer {
  status: number;
  /** The names are in lower case. */
  headers: Header[];
  body: Buffer;
}

/** These describe one transmission, and the server sets them anew for each. */
const PER_TRANSMISSION = new Set(["connection", "content-length", "keep-alive", "transfer-encoding"]);

export function endToEnd(headers: Header[]): Header[] {
  return headers.filter(([name]) => !PER_TRANSMISSION.has(name));
}

export type IsFinal = (response: { status: number; headers: Headers; body: Buffer }) => boolean | Promise<boolean>;

/** Storing a "try again" would make it the answer to every retry. */
export async function isFinal({ status, headers, body }: Answer, option: IsFinal | undefined): Promise<boolean> {
  if (status >= 500 || status === 408 || status === 429 || (status === 409 && namesOf(headers).has("retry-after"))) return false;
  return !option || await option({ status, headers: new Headers(headers), body }) !== false;
}

export function resultOf({ status, headers, body }: Answer): Result {
  return { response: JSON.stringify(headers), status, body };
}

/** Keeps a response's body, unless it is past the limit on what can be stored. */
export class Collector {
  overflow?: InvalidInput;
  private chunks: Uint8Array[] = [];
  private length = 0;

  constructor(private readonly limit: number) {}

  add(chunk: Uint8Array): void {
    if ((this.length += chunk.length) <= this.limit) return void this.chunks.push(chunk);
    this.chunks = [];
    this.overflow ??= new InvalidInput(`the response is larger than idempotency.max_response_size, which is ${this.limit} bytes`);
  }

  bytes(): Buffer {
    return Buffer.concat(this.chunks);
  }
}

/** Leaving the loop cancels the stream. */
export async function readAll(stream: AsyncIterable<Uint8Array | string>, limit: number): Promise<Buffer> {
  const body = new Collector(limit);
  for await (const chunk of stream) {
    body.add(Buffer.from(chunk));
    if (body.overflow) throw body.overflow;
  }
  return body.bytes();
}

/** Not instanceof, because @hono/node-server replaces the global class. */
export function isResponse(value: unknown): value is Response {
  return typeof (value as Response | undefined)?.arrayBuffer === "function" && "status" in (value as object);
}

export async function answerOf(response: unknown, limit = Infinity): Promise<Answer> {
  if (!isResponse(response)) throw new TransactionMisuse("the handler must return a Response");
  const { status, headers, body } = response;
  return { status, headers: [...headers], body: body ? await readAll(body, limit) : Buffer.alloc(0) };
}

export async function problemAnswer(problem: Problem, format: FormatProblem = problemJson): Promise<Answer> {
  const answer = await answerOf(await format(problem));
  return { ...answer, headers: endToEnd(override([...new Headers(problem.headers)], answer.headers)) };
}

/** An answer that cannot be sent must not commit. */
export function storable({ status, headers, body }: Answer): Answer {
  if (!(status >= 200 && status <= 599)) throw new TransactionMisuse(`the status ${status} cannot be sent`);
  headers = endToEnd(headers);
  for (const [name, value] of headers) validateHeaderValue(name, value);
  if (!headers.some(([name]) => name === "date")) headers.push(["date", httpDate()]);
  return { status, headers, body };
}

let lastDate = { second: 0, text: "" };

function httpDate(): string {
  const second = Math.floor(Date.now() / 1000);
  if (second !== lastDate.second) lastDate = { second, text: new Date(second * 1000).toUTCString() };
  return lastDate.text;
}

export function valuesOf(headers: Header[], name: string): string[] {
  return headers.filter(([other]) => other === name).map(([, value]) => value);
}

export function namesOf(headers: Header[]): Set<string> {
  return new Set(headers.map(([name]) => name));
}

/** A header of `later` replaces one with the same name, except that cookies add up. */
export function override(earlier: Header[], later: Header[]): Header[] {
  const replaced = ([name, value]: Header): boolean =>
    later.some((header) => header[0] === name && (name !== "set-cookie" || header[1] === value));
  return [...earlier.filter((header) => !replaced(header)), ...later];
}

/** The headers that were set or changed since `before`. Of the cookies, only the new ones. */
export function changedSince(before: Header[], now: Header[]): Header[] {
  return now.filter(([name, value]) =>
    name === "set-cookie"
      ? !valuesOf(before, name).includes(value)
      : valuesOf(before, name).join("\n") !== valuesOf(now, name).join("\n"));
}
