// The stored format, seen from outside: a key that is stored with a vector's arguments must replay.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { assertRefusal, assertReplay, type Reply } from "./http.ts";
import type { Reader } from "./visitor.ts";

export interface Vector {
  name: string;
  method: string;
  target: string;
  headers: Record<string, string>;
  body: string;
  request: string | null;
  request_body: string;
  fingerprint: string;
  released_request_body?: string;
}

export const vectors = JSON.parse(readFileSync(new URL("../vectors.json", import.meta.url), "utf8")) as {
  keys: { header: string; key: string | null }[];
  requests: Vector[];
};

const response = [["content-type", "text/x-seeded"], ["location", "/caf\xe9"], ["set-cookie", "b=1"], ["set-cookie", "a=2"]];

function assertSeeded(reply: Reply): void {
  const headers = { ...reply.headers, "content-type": "text/x-seeded", "location": "/caf\xe9", "set-cookie": ["b=1", "a=2"] };
  assertReplay(reply, { status: 202, headers, body: Buffer.from("seeded") });
}

export function vectorCases({ visit, test, ...reader }: Reader): void {
  function seed({ mark }: { mark: string }, key: string, request: string | null, requestBody: string, more = {}): Promise<unknown> {
    return reader.seed(JSON.stringify({ key, scope: mark, request, request_body: requestBody, response, ...more }));
  }

  for (const vector of vectors.requests) {
    const normal = new URL(vector.target, "http://localhost").href === `http://localhost${vector.target}`;
    const stored = { "": vector.request_body, " from 0.1.0": vector.released_request_body };
    for (const [origin, requestBody] of Object.entries(stored)) {
      if (requestBody === undefined) continue;
      test(`replays the vector${origin}: ${vector.name}`, async () => {
        const visitor = visit(vector.target);
        await seed(visitor, "key", vector.request, requestBody);
        const headers = { "Content-Type": undefined, ...vector.headers };
        assertSeeded(await visitor.send({ method: vector.method, headers, body: Buffer.from(vector.body, "base64") }));
        assert.equal(await visitor.rows(), 0);
      }, normal ? [] : ["raw-target"]);
    }
  }

  const empty = Buffer.from('["POST","/orders",null,[""]]').toString("base64");
  for (const response of [undefined, { erased: true }, "gone", ["gone", ["a"], ["a", 1]]]) {
    test(`replays a key whose response was redacted to ${JSON.stringify(response) ?? "NULL"}`, async () => {
      const visitor = visit("/orders");
      await seed(visitor, "key", null, empty, { response, redacted: true });
      const { status, headers, body } = await visitor.send({ body: "" });
      assert.deepEqual([status, headers["idempotent-replayed"], body.length, await visitor.rows()], [202, "true", 0, 0]);
    });
  }

  for (const { header, key } of vectors.keys) {
    test(`${key === null ? "refuses" : "reads"} the key ${JSON.stringify(header.slice(0, 30))}`, async () => {
      const visitor = visit("/orders");
      if (key === null) return assertRefusal(await visitor.send({ key: header }), "key-invalid");
      await seed(visitor, key, null, empty);
      assertSeeded(await visitor.send({ key: header, body: "" }));
    });
  }
}
