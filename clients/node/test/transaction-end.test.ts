// The gate's reading of SQL, checked against PostgreSQL's own.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { describe, it } from "node:test";
import { transactionEnd } from "../src/database/sql-effects.ts";
import { testDatabase } from "./support/database.ts";

const { ends, stays } = JSON.parse(readFileSync(new URL("../../suite/transaction-ends.json", import.meta.url), "utf8")) as
  Record<"ends" | "stays", string[]>;

describe("the end of a transaction", () => {
  const db = testDatabase();

  for (const query of [...ends, ...stays]) {
    it(`is where PostgreSQL has it in ${JSON.stringify(query)}`, async (t) => {
      const client = await db.pool.connect();
      t.after(() => client.query("ROLLBACK").then(() => client.release()));
      const id = async (): Promise<unknown> => (await client.query("SELECT pg_current_xact_id()")).rows;
      await client.query("BEGIN; SAVEPOINT s");
      const before = JSON.stringify(await id());
      await client.query(query);
      const expected = ends.includes(query);
      assert.deepEqual([transactionEnd(query) !== undefined, JSON.stringify(await id()) !== before], [expected, expected]);
    });
  }

  it("is found in PREPARE TRANSACTION, and after a long text", () => {
    assert.equal(transactionEnd("prepare transaction 'a'"), "PREPARE TRANSACTION");
    assert.equal(transactionEnd(`SELECT '${"x".repeat(2e7)}'; commit`), "COMMIT");
  });
});
