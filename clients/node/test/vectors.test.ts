// The shared suite shows that stored keys replay. This shows that new keys are stored in the same form.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import express from "express";
import { guard } from "idempotency-pg/express";
import { assertFirst, call, listen } from "../../suite/src/http.ts";
import { vectors } from "../../suite/src/vectors.ts";
import { editions, testDatabase } from "./support/database.ts";
import { pgPool } from "./support/drivers.ts";

for (const edition of editions) describe(`the ${edition} edition`, () => {
  const db = testDatabase(edition);

  it("stores each vector's fingerprint, and the response as docs/format.md has it", async (t) => {
    const headers = [["Set-Cookie", "b=1"], ["Content-Length", "0"], ["Location", "/café"], ["Set-Cookie", "a=2"], ["Date", "then"]];
    const server = await listen(express().use(guard(() => new Response(null, { headers }), { pool: db.pool, scope: () => "", otherConnections: "allow" })));
    const superuser = pgPool({ database: db.name });
    t.after(() => (server.close(), superuser.end()));

    for (const { name, method, target, headers, body, fingerprint } of vectors.requests) {
      const request = { method, headers: { "Content-Type": undefined, ...headers }, body: Buffer.from(body, "base64") };
      assertFirst(await call(server.url, { key: `"${name}"`, path: target, ...request }), 200);
      const { rows } = await superuser.query(
        "SELECT key, encode(fingerprint, 'hex') AS fingerprint, response, response_body FROM idempotency.key_store WHERE key = $1",
        [name],
      );
      const response = [["date", "then"], ["location", "/café"], ["set-cookie", "b=1"], ["set-cookie", "a=2"]];
      assert.deepEqual(rows, [{ key: name, fingerprint, response, response_body: Buffer.alloc(0) }]);
    }
  });
});
