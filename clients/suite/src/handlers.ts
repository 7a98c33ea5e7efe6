// The table "What a retry gets" of docs/routes.md, row by row.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { it } from "node:test";
import { assertFirst, assertRefusal, assertReplay, type Refusal, type Reply, until } from "./http.ts";
import type { Target } from "./visitor.ts";

const { ends } = JSON.parse(readFileSync(new URL("../transaction-ends.json", import.meta.url), "utf8")) as { ends: string[] };

const statement = (body: string) => ({ body, headers: { "Content-Type": "text/plain" } });

export function handlerCases({ visit, needs }: Target): void {
  async function assertKeepsNothing(path: string, check: (reply: Reply) => unknown): Promise<void> {
    const { send, rows } = visit(path);
    check(await send());
    check(await send());
    assert.equal(await rows(), 0);
    assertFirst(await send({ path: "/orders" }));
  }
  const refusal = (name: Refusal) => (reply: Reply) => assertRefusal(reply, name);

  it("undoes the work and stores the 4xx after a caught database error", async () => {
    const { send, rows } = visit("/caught/400");
    const first = assertFirst(await send(), 400);
    assertReplay(await send(), first);
    assert.equal(await rows(), 0);
  });

  it("sends the handler's 503 after a caught database error", () =>
    assertKeepsNothing("/caught/503", (reply) => assert.equal(assertFirst(reply, 503).headers["retry-after"], undefined)));

  for (const path of ["/caught/201", "/caught/303", "/end/COMMIT", "/end/ROLLBACK"]) {
    it(`fails after ${path}`, () => assertKeepsNothing(path, refusal("failed")));
  }
  for (const path of ["/conflict/40001", "/conflict/40P01", "/conflict/40P01?caught"]) {
    it(`asks for a retry after ${path}`, () => assertKeepsNothing(path, refusal("conflict")));
  }

  it("keeps nothing after any spelling of the transaction's end", async () => {
    const { send, rows } = visit("/run");
    for (const sql of ends) {
      const reply = await send(statement(sql));
      assert.deepEqual([sql, reply.status, await rows()], [sql, 500, 0]);
      assertRefusal(reply, "failed");
    }
  });

  for (const sql of ["SET LOCAL ROLE pg_database_owner", "SET LOCAL search_path = pg_catalog"]) {
    it(`finishes the key after ${sql}`, async () => {
      const { send, rows } = visit("/run");
      const first = assertFirst(await send(statement(sql)));
      assertReplay(await send(statement(sql)), first);
      assert.equal(await rows(), 1);
    });
  }

  for (const [ending, status, kept] of [["return", 201, 1], ["throw", 500, 0]] as const) {
    it(`refuses a query that comes after the handler's ${ending}`, needs("late-queries"), async () => {
      const { send, rows } = visit(`/late/${ending}`);
      assertFirst(await send(), status);
      await until("the query is tried", async () => (await rows("-tried")) > 0);
      assert.deepEqual([await rows(), await rows("-late")], [kept, 0]);
    });
  }

  it("makes a savepoint of a nested transaction", async () => {
    const { send, rows } = visit("/nested");
    const first = assertFirst(await send());
    assertReplay(await send(), first);
    assert.deepEqual([await rows(), await rows("-undone"), await rows("-kept")], [1, 0, 1]);
  });

  it("sends a header once that both a middleware and the handler set, and stores only the handler's", async () => {
    const { send, mark } = visit("/header");
    const [first, again] = [assertFirst(await send()), await send({ headers: { "X-Mark": "again" } })];
    assert.deepEqual([first.headers["cache-control"], first.headers["x-seen"]], ["no-store", mark]);
    assertReplay(again, { ...first, headers: { ...first.headers, "x-seen": "again" } });
  });

  it("replays a header that is set on the framework's object", needs("response-object"), async () => {
    const { send } = visit("/header");
    const first = assertFirst(await send());
    assert.equal(first.headers.location, "/orders/1");
    assertReplay(await send(), first);
  });

  it("replays a response that is sent through the framework's object", needs("response-object"), async () => {
    const { send, rows } = visit("/send");
    const first = assertFirst(await send());
    assert.match(first.body.toString(), /"id"/);
    assertReplay(await send(), first);
    assert.equal(await rows(), 1);
  });

  it("sends nothing of a response whose work rolls back", needs("response-object"), () =>
    assertKeepsNothing("/send-throw", (reply) => assert.equal(assertFirst(reply, 500).headers.location, undefined)));

  it("fails a handler that waits for a second connection from an empty pool", needs("pool"), async () => {
    const { send, rows } = visit("/starved");
    assert.ok([500, 503].includes((await send()).status));
    assert.equal(await rows(), 0);
  });
}
