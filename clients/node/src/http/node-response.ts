// Reads and writes Node's response object.
import type { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { type Header, namesOf, override, valuesOf } from "./answer.ts";
import type { Outcome } from "./exchange.ts";

/** The headers of Node's response, or of a framework's object around it. */
export interface HeaderStore {
  getHeaders(): Record<string, OutgoingHttpHeader | undefined>;
  setHeader(name: string, value: string | string[]): unknown;
  removeHeader(name: string): unknown;
}

/** Replaces members of an object, and returns the function that puts them back. */
export function patch(target: object, members: object): () => void {
  const originals = Object.keys(members).map((name) => [name, Reflect.get(target, name) as unknown] as const);
  Object.assign(target, members);
  return () => originals.forEach(([name, original]) => Reflect.set(target, name, original));
}

/** The same for the getters of its class. */
export function pretend(target: object, values: Record<string, unknown>): () => void {
  for (const name in values) Object.defineProperty(target, name, { value: values[name], configurable: true });
  return () => Object.keys(values).reverse().forEach((name) => Reflect.deleteProperty(target, name));
}

/** For code that still means to answer after the guard has: Node would throw, and end the process. */
export function mute(res: ServerResponse): void {
  for (const name of ["setHeader", "appendHeader", "removeHeader", "writeHead", "write", "end"] as const) {
    const original = Reflect.get(res, name) as (...args: unknown[]) => unknown;
    Reflect.set(res, name, (...args: unknown[]) => (res.headersSent ? res : original.apply(res, args)));
  }
}

export function sendOnNode(res: ServerResponse, outcome: Outcome): void {
  setHeaders(res, outcome);
  // Node sends no length once a handler's own has been removed.
  if (outcome.status !== 204 && outcome.status !== 304) res.setHeader("Content-Length", outcome.body.length);
  res.statusCode = outcome.status;
  res.end(outcome.body);
}

/** Adds the answer's headers to those that middleware has set. */
export function setHeaders(store: HeaderStore, { headers, replayed }: Pick<Outcome, "headers" | "replayed">): void {
  const all = headers.some(([name]) => name === "set-cookie") ? override(headersOf(store), headers) : headers;
  for (const name of namesOf(headers)) setValues(store, name, valuesOf(all, name));
  if (replayed) store.setHeader("Idempotent-Replayed", "true");
}

export function headersOf(store: Pick<HeaderStore, "getHeaders">): Header[] {
  // This runs three times for each request, and flatMap and Object.entries are slow.
  const headers: Header[] = [];
  const given = store.getHeaders();
  for (const name of Object.keys(given)) {
    const values = given[name];
    if (values === undefined) continue;
    for (const value of Array.isArray(values) ? values : [values]) headers.push([name.toLowerCase(), String(value)]);
  }
  return headers;
}

/** From the last argument of writeHead. */
export function givenHeaders(headers: unknown): Header[] {
  if (!Array.isArray(headers)) return typeof headers === "object" && headers ? headersOf({ getHeaders: () => headers as OutgoingHttpHeaders }) : [];
  return (headers.flat() as string[]).flatMap((name, i, all) => (i % 2 ? [] : [[name.toLowerCase(), String(all[i + 1])] as Header]));
}

/** From the arguments of write or end. It is a copy, since the caller may reuse its buffer. */
export function bytesOf([chunk, encoding]: unknown[]): Buffer {
  if (typeof chunk === "string") return Buffer.from(chunk, typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8");
  return chunk && typeof chunk !== "function" ? Buffer.from(chunk as Uint8Array) : Buffer.alloc(0);
}

export function setValues(store: HeaderStore, name: string, values: string[]): void {
  if (values.length === 0) store.removeHeader(name);
  else store.setHeader(name, values.length === 1 ? values[0]! : values);
}
