// sendWithRetries across origins. Node.js has no origins, so the two rules of a browser that matter are applied here.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, it, type TestContext } from "node:test";
import cors from "cors";
import express from "express";
import { OutcomeUnknown, sendWithRetries } from "idempotency-pg/client";
import { guard, problemResponse } from "idempotency-pg/express";
import { listen } from "../../../suite/src/http.ts";
import { testDatabase } from "../support/database.ts";

const realFetch = fetch;
const Origin = "http://localhost";
const listed = ({ headers }: Response, name: string): string[] => (headers.get(name) ?? "").toLowerCase().split(/, */);

/** A page may send only the headers that the preflight allows, and sees only those that are exposed. */
async function browserFetch(request: Request): Promise<Response> {
  const names = [...request.headers.keys()];
  const asks = { Origin, "Access-Control-Request-Method": request.method, "Access-Control-Request-Headers": names.join() };
  const allowed = listed(await realFetch(request.url, { method: "OPTIONS", headers: asks }), "Access-Control-Allow-Headers");
  if (!names.every((name) => allowed.includes(name))) throw new TypeError("the preflight failed");
  const response = await realFetch(request, { headers: [...request.headers, ["Origin", Origin]] });
  const exposed = ["content-type", ...listed(response, "Access-Control-Expose-Headers")];
  return new Response(response.body, { status: response.status, headers: [...response.headers].filter(([name]) => exposed.includes(name)) });
}

describe("a client on another origin", () => {
  const db = testDatabase("C");
  const cure = { allowedHeaders: ["Content-Type", "Idempotency-Key"], exposedHeaders: ["Idempotent-Replayed", "Retry-After"] };

  /** Returns the outcome, and the number of requests that reached the guard. */
  async function order(t: TestContext, options: cors.CorsOptions, respond = () => problemResponse(409, "Sold out.")): Promise<unknown> {
    let requests = 0;
    const scope = (): string => (requests++, "alice");
    const server = await listen(express().use(cors({ origin: Origin, ...options })).post("/", guard(respond, { pool: db.pool, scope })));
    t.after(server.close);
    t.mock.method(globalThis, "fetch", browserFetch);
    const send = { key: randomUUID(), headers: { "Content-Type": "application/json" }, body: "{}", attempts: 4, firstDelayMs: 1 };
    const outcome = await sendWithRetries(server.url, send).then(({ status }) => status, (error: Error) => error.constructor);
    return [outcome, requests];
  }

  it("sends nothing unless the key is allowed", async (t) =>
    assert.deepEqual(await order(t, { ...cure, allowedHeaders: ["Content-Type"] }), [OutcomeUnknown, 0]));

  it("takes the application's 409 for one in progress unless replays are exposed", async (t) =>
    assert.deepEqual(await order(t, { ...cure, exposedHeaders: [] }), [OutcomeUnknown, 4]));

  it("gets the application's 409 once they are", async (t) => assert.deepEqual(await order(t, cure), [409, 2]));

  it("heeds Retry-After once it is exposed", async (t) => {
    const later = (): Response => new Response(null, { status: 429, headers: { "Retry-After": "3600" } });
    assert.deepEqual(await order(t, cure, later), [OutcomeUnknown, 1]);
  });
});
