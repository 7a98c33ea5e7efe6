// What a route's guard refuses, and the options that change what a key, a request and a final response are.
import assert from "node:assert/strict";
import { it } from "node:test";
import { assertFirst, assertMismatch, assertReplay, type Call } from "./http.ts";
import type { Target } from "./visitor.ts";

const statement = (body: string): Call => ({ body, headers: { "Content-Type": "text/plain" } });
const sending = (value: object): Call => ({ body: JSON.stringify(value) });

export function correctionCases({ visit }: Target): void {
  const writes: Record<string, (mark: string) => string> = {
    "a write": (mark) => `INSERT INTO work (mark) VALUES ('${mark}-other')`,
    "a write inside SELECT f()": (mark) => `SELECT write_mark('${mark}-other')`,
  };
  for (const [what, write] of Object.entries(writes)) {
    it(`refuses ${what} on another connection`, async () => {
      const { send, rows, mark } = visit("/elsewhere");
      assertFirst(await send(statement(write(mark))), 500);
      assert.deepEqual([await rows(), await rows("-other")], [0, 0]);
    });

    it(`allows ${what} on another connection inside apart`, async () => {
      const { send, rows, mark } = visit("/elsewhere/apart");
      assertFirst(await send(statement(write(mark))));
      assert.deepEqual([await rows(), await rows("-other")], [1, 1]);
    });
  }

  it("allows a read on another connection", async () => {
    assertFirst(await visit("/elsewhere").send(statement("SELECT 'INSERT INTO work'")));
  });

  it("refuses a scope in which a part is its language's word for nobody", async () => {
    const statuses = [];
    for (const scope of ["shop:undefined", "shop:None"]) {
      const { send, rows, mark } = visit("/orders");
      const { status } = await send({ key: mark, headers: { "X-User": scope } });
      assert.equal(await rows(), Number(status === 201));
      statuses.push(status);
    }
    assert.ok(statuses.includes(500), `both scopes were taken: ${statuses.join()}`);
  });

  it("takes a scope that only contains such a word", async () => {
    const { send, mark } = visit("/orders");
    assertFirst(await send({ headers: { "X-User": `Nonesuch:undefinedly:${mark}` } }));
  });

  for (const unlock of ["pg_advisory_unlock(1)", "pg_catalog.pg_advisory_unlock_shared(1, 2)", "PG_ADVISORY_UNLOCK_ALL ()"]) {
    it(`refuses ${unlock} inside the key's transaction`, async () => {
      const { send, rows } = visit("/run");
      assertFirst(await send(statement(`SELECT ${unlock}`)), 500);
      assert.equal(await rows(), 0);
    });
  }

  it("allows a lock that ends with the transaction", async () => {
    assertFirst(await visit("/run").send(statement("SELECT 'pg_advisory_unlock(1)' FROM pg_advisory_xact_lock_shared(1)")));
  });

  it("rolls back a 200 that isFinal refuses, and runs its retry", async () => {
    const { send, rows } = visit("/graphql");
    for (let i = 0; i < 2; i++) assert.match(assertFirst(await send(sending({ errors: [] })), 200).body.toString(), /errors/);
    assert.equal(await rows(), 0);
    const first = assertFirst(await send(sending({ data: 1 })), 200);
    assertReplay(await send(sending({ data: 1 })), first);
    assert.equal(await rows(), 1);
  });

  it("credits an event once that is delivered twice with another body", async () => {
    const { send, rows } = visit("/webhook");
    const deliver = (id: string, pending: number) => send({ key: undefined, ...sending({ id, pending_webhooks: pending }) });
    const first = assertFirst(await deliver("evt_1", 2));
    assertReplay(await deliver("evt_1", 1), first);
    assert.equal(await rows(), 1);
    assertFirst(await deliver("evt_2", 2));
  });

  it("compares only what the option request gives", async () => {
    const { send } = visit("/compared");
    const first = assertFirst(await send(sending({ amount: 100, sent: 1 })));
    assertReplay(await send(sending({ amount: 100, sent: 2 })), first);
    assertMismatch(await send(sending({ amount: 200, sent: 1 })));
  });

  it("gives no step key without a lease", async () => {
    const { send, rows } = visit("/provider-key");
    assertFirst(await send(), 500);
    assert.equal(await rows(), 0);
  });
}
