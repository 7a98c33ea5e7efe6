// The package's fingerprint against the database's, and the guard on and off the short way.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { guard } from "idempotency-pg/fetch";
import pg from "pg";
import { fingerprint } from "../src/http/short-way.ts";
import { storedRequest } from "../src/http/stored-request.ts";
import { portableScript, testDatabase } from "./support/database.ts";

const SEED = Number(process.env.IDEM_TEST_SEED ?? 1);
const PIECES = ["", "a", "b", "aa", "\\u0061", "é", "\\u00e9", "€", "\uffff", "😀", "\\ud83d\\ude00", "\\ud800", "\\u0000",
  "\\n", '\\"', "\\\\", "\\/", "\x7f", "\u2028", "[", "}", ",", ": ", "1e5"];

function randomJson(seed: number): () => string {
  const below = (bound: number): number => Math.floor(((seed = (seed * 48271) % 2147483647) / 2147483647) * bound);
  const pick = (...choices: string[]): string => choices[below(choices.length)]!;
  const some = (most: number, make: () => string): string[] => Array.from({ length: below(most + 1) }, make);
  const digits = (): string => pick("0", "7") + some(below(9) ? 9 : 150, () => pick("0", "0", "1", "9", "5")).join("");
  const string = (): string => `"${some(below(20) ? 2 : 150, () => pick(...PIECES)).join("")}"`;
  const number = (): string => pick("", "-") + pick("0", `${1 + below(9)}`, `1${digits()}`) + pick("", `.${digits()}`) +
    pick("", pick("e", "E") + pick("", "+", "-", "-0") + below(below(2) ? 10 : 401));
  const value = (depth: number): string => pick("", "", " ", "\r\n\t") + [
    number, number, string, () => pick("null", "true", "false"),
    () => `[${some(5, () => value(depth + 1)).join()}]`,
    () => `{${some(7, () => `${string()}:${value(depth + 1)}`).join()}}`,
  ][depth === 0 ? 2 + below(4) : below(depth < 4 ? 6 : 4)]!();
  return () => value(0);
}

const nested = (depth: number, inner = "1"): string => '[{"a":'.repeat(depth / 2) + inner + "}]".repeat(depth / 2);

describe("the short way", () => {
  const db = testDatabase("portable");
  const stored = (json: string) => storedRequest("POST", "/é?a", "application/json", Buffer.from(json));

  /** Answers whether the claim had written a row. */
  const routeOn = (pool: pg.Pool) => guard(async (tx: pg.ClientBase) => {
    const { rows } = await tx.query<object>("SELECT pg_current_xact_id_if_assigned() IS NOT NULL AS wrote");
    return Response.json(rows[0]);
  }, { pool, scope: () => "s", maxBody: "1mb" });

  async function post(key: string, body: string, pool = db.pool): Promise<string> {
    const headers = { "Idempotency-Key": key, "Content-Type": "application/json" };
    const response = await routeOn(pool)(new Request("http://localhost/", { method: "POST", headers, body }));
    if (!response.ok) return String(response.status);
    if (response.headers.has("Idempotent-Replayed")) return "replay";
    return ((await response.json()) as { wrote: boolean }).wrote ? "general" : "short";
  }

  it(`has the database's fingerprint, with the seed ${SEED}`, async () => {
    const texts = [
      "1.0", "-0", "-0.0e-400", "1e400", "9".repeat(400), "10000", "0.0001", "0.00001", "9007199254740993", "{}", "[]",
      '{"a":1,"\\u0061":2,"b":{"a":1},"b":[]}', '{"__proto__":1,"10":2,"9":3}', nested(64), `"${"x".repeat(70_000)}"`,
      nested(20, `[${Array(2000).fill("1e400,0e-400").join()}]`), ...Array.from({ length: 2000 }, randomJson(SEED)),
    ];
    const requests = [...(await Promise.all(texts.map(stored))), await stored(""), await storedRequest("PUT", "/", "", Buffer.from([0, 255]))];
    const { rows } = await db.pool.query<{ digest: Buffer }>(
      "SELECT idempotency.fingerprint(request::jsonb, body) AS digest FROM unnest($1::text[], $2::bytea[]) AS given (request, body)",
      [requests.map(({ request }) => request), requests.map(({ requestBody }) => requestBody)],
    );
    requests.forEach(({ request, requestBody }, i) => assert.deepEqual(fingerprint(request, requestBody), rows[i]!.digest, texts[i]));
  });

  it("leaves to the database what is near a limit", async () => {
    for (const json of ["1e401", "0e-99999", "1".repeat(401), nested(66), `"${"x".repeat(300_000)}"`]) {
      assert.equal(fingerprint((await stored(json)).request, Buffer.alloc(0)), undefined);
    }
    for (const json of ["1e999999", '{"a":1e999999,"a":1}', nested(100_000)]) assert.equal(await post("refused", json), "400");
  });

  it("shares its keys with the general functions", async () => {
    assert.deepEqual([await post("a", "10e400"), await post("a", "1e401"), await post("a", "2e401")], ["short", "replay", "422"]);
    assert.deepEqual([await post("b", "1e401"), await post("b", "10e400"), await post("b", "20e400")], ["general", "replay", "422"]);
  });

  it("is not taken in a legacy encoding, which refuses some characters", async (t) => {
    const superuser = new pg.Client();
    await superuser.connect();
    await superuser.query(`CREATE DATABASE ${db.name}_latin OWNER ${db.name} ENCODING LATIN1 TEMPLATE template0`);
    await superuser.end();
    const pool = new pg.Pool({ ...db.address, database: `${db.name}_latin` });
    t.after(() => pool.end());
    await pool.query(portableScript());
    assert.equal(await post("a", '"é"', pool), "general");
  });

  it("goes on when the database moves to the C edition", async () => {
    assert.equal(await post("before", "1"), "short");
    const superuser = new pg.Client({ database: db.name });
    await superuser.connect();
    await superuser.query(portableScript("--to-c"));
    await superuser.end();
    assert.deepEqual([await post("before", "1.0"), await post("before", "2")], ["replay", "422"]);
  });
});
