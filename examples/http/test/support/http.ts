// Requests through node:http, which sends and shows what fetch would tidy up.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";

export interface Call {
  key?: string | string[];
  method?: string;
  path?: string;
  user?: string;
  /** An undefined value leaves a default header out. */
  headers?: http.OutgoingHttpHeaders;
  /** An array is sent in chunks. */
  body?: string | Buffer | Buffer[];
}

export interface Reply {
  status: number;
  headers: http.IncomingHttpHeaders;
  headerLines: string[];
  body: Buffer;
}

export async function call(url: string, options: Call): Promise<Reply> {
  const { key, method = "POST", path = "/payments", user = "alice", body = '{"amount": 100}' } = options;
  const headers = Object.entries({
    Authorization: `Bearer ${user}-token`,
    "Content-Type": "application/json",
    "Idempotency-Key": key,
    ...options.headers,
  }).filter(([, value]) => value !== undefined);

  const request = http.request(url, { method, path, headers: Object.fromEntries(headers), agent: false });
  if (Array.isArray(body)) body.forEach((chunk) => request.write(chunk));
  request.end(Array.isArray(body) || method === "GET" ? undefined : Buffer.from(body));

  const [response] = (await once(request, "response")) as [http.IncomingMessage];
  const raw = response.rawHeaders;
  return {
    status: response.statusCode!,
    headers: response.headers,
    headerLines: raw.flatMap((name, i) => (i % 2 === 0 ? `${name}: ${raw[i + 1]}` : [])),
    body: await buffer(response),
  };
}

export async function listen(listener: http.RequestListener): Promise<{ url: string; close: () => void }> {
  const server = http.createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () => {
      server.close();
      server.closeAllConnections();
    },
  };
}

export function json(reply: Reply): Record<string, unknown> {
  return JSON.parse(reply.body.toString()) as Record<string, unknown>;
}

export function assertFirst(reply: Reply, status = 201): Reply {
  assert.equal(reply.status, status, reply.body.toString());
  assert.equal(reply.headers["idempotent-replayed"], undefined);
  return reply;
}

export function assertReplay(reply: Reply, first: Reply): void {
  assert.equal(reply.status, first.status, reply.body.toString());
  assert.equal(reply.headers["idempotent-replayed"], "true");
  assert.deepEqual(reply.headerLines.filter((line) => !line.startsWith("Idempotent-")), first.headerLines);
  assert.deepEqual(reply.body, first.body);
}

export function assertProblem(reply: Reply, status: number, detail: RegExp): void {
  assertFirst(reply, status);
  assert.equal(reply.headers["content-type"], "application/problem+json");
  assert.equal(json(reply).status, status);
  assert.match(String(json(reply).detail), detail);
}

export function assertMismatch(reply: Reply): void {
  assertProblem(reply, 422, /another request/);
}
