// PGlite is a 32-bit PostgreSQL with one connection and no background process.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { PGlite } from "@electric-sql/pglite";

const script = execFileSync("./run", ["portable"], { encoding: "utf8" });
const db = new PGlite();
await db.exec(script);
after(() => db.close());

const row = async (sql, ...parameters) => (await db.query(sql, parameters)).rows[0];
const value = async (sql, ...parameters) => Object.values(await row(sql, ...parameters))[0];

test("a request runs once and replays, also after the script has run again", async () => {
  await db.transaction(async (tx) => {
    assert.equal((await tx.query(`SELECT * FROM idem_begin('k', '{"a": 1}')`)).rows[0].outcome, "new");
    await tx.query(`SELECT idem_finish('k', '{"id": 7}', response_status => 201)`);
  });
  await db.exec(script);
  assert.deepEqual(await row(`SELECT outcome, response, response_status FROM idem_begin('k', '{"a": 1.0}')`), {
    outcome: "replay",
    response: { id: 7 },
    response_status: 201,
  });
  assert.equal(await value("SELECT idem_once('event')"), true);
  assert.equal(await value("SELECT idem_once('event')"), false);
  await db.exec("CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1");
  assert.deepEqual(await value("SELECT response FROM idem_call('c', 'echo', '[1]')"), [1]);
});

test("one statement guards an insert, a function or a procedure", async () => {
  await db.exec(`
    CREATE TABLE payments (id bigint GENERATED ALWAYS AS IDENTITY, amount bigint DEFAULT 7);
    CREATE FUNCTION pay(amount bigint) RETURNS bigint LANGUAGE sql
      AS 'INSERT INTO payments (amount) VALUES (amount) RETURNING id';
    CREATE PROCEDURE twice(INOUT n bigint) LANGUAGE sql AS 'SELECT 2 * n'`);
  const rows = [
    { id: 1, amount: 5 },
    { id: 2, amount: 7 },
  ];
  for (const outcome of ["new", "replay"]) {
    const answer = (call) => row(`SELECT outcome, response FROM ${call}`);
    assert.deepEqual(await answer(`idem_insert('rows', 'payments', '[{"amount": 5}, {}]')`), {
      outcome,
      response: rows,
    });
    assert.deepEqual(await answer(`idem_call('function', 'pay', '{"amount": 9}')`), { outcome, response: 3 });
    assert.deepEqual(await answer(`idem_call('procedure', 'twice', '{"n": 2}')`), { outcome, response: 4 });
  }
  assert.equal(await value("SELECT count(*) FROM payments"), 3);
});

test("the safety checks raise their errors", async () => {
  await db.exec("SELECT idem_once('used', '1')");
  await assert.rejects(row("SELECT idem_once('used', '2')"), { code: "ID001" });
  await assert.rejects(row("SELECT idem_finish('unknown')"), { code: "ID003" });
  await assert.rejects(row("SELECT idem_begin('open')"), { code: "ID004" });
  await assert.rejects(row("SELECT (idem_begin('twice')).*"), { code: "ID005" });
  await assert.rejects(row("SELECT idem_once('old', issued_at => '2000-01-01')"), { code: "ID006" });
  assert.equal(await value("SELECT outcome FROM idem_lookup('open')"), "absent");
});

test("a lease is waited for, taken over and fenced", async () => {
  const first = await value("SELECT token FROM idem_begin('lease', lease => '1h')");
  assert.equal(await value("SELECT outcome FROM idem_begin('lease', wait => '30ms')"), "in_progress");
  await assert.rejects(row("SELECT idem_once('lease')"), { code: "ID002" });
  await row(`SELECT idem_checkpoint('lease', '"sent"', token => $1)`, first);
  assert.equal(await value("SELECT idem_release('lease', token => $1)", first), true);
  assert.equal(await value("SELECT abandoned FROM idem_health()"), 1);

  const { attempt, checkpoint, token } = await row("SELECT * FROM idem_recover('lease')");
  assert.deepEqual([attempt, checkpoint], [2, "sent"]);
  await assert.rejects(row("SELECT idem_finish('lease', token => $1)", first), { code: "ID003" });
  await row(`SELECT idem_finish('lease', '"secret"', token => $1)`, token);
  assert.equal(await value("SELECT idem_redact('', 'lease')"), 1);
  assert.deepEqual(await row("SELECT outcome, response, idem_holder('lease') AS holder FROM idem_lookup('lease')"), {
    outcome: "completed",
    response: null,
    holder: null,
  });
});

test("the fingerprint has the specified bytes, at any depth", async () => {
  const request = '{"aa": [-12345.678, null], "b": "é"}';
  const bytes = `6f 00000002 73 00000001 62 73 00000002 c3a9
                 73 00000002 6161 61 00000002 64 0003 0001 4000 0001 0929 1a7c 6e`;
  for (const depth of [0, 40]) {
    const nested = "[".repeat(depth) + request + "]".repeat(depth);
    await row("SELECT idem_once($1, $2::text::jsonb)", `depth ${depth}`, nested);
    const same = await value(
      "SELECT fingerprint = sha256(decode($1, 'hex')) FROM idempotency.key_store WHERE key = $2",
      `${"61 00000001 ".repeat(depth)}${bytes} 2d`,
      `depth ${depth}`,
    );
    assert.equal(same, true);
  }
});

test("expired keys go with no set-up", async () => {
  await db.exec("SELECT idem_once('brief' || n, scope => 'brief', ttl => '1us') FROM generate_series(1, 300) AS n");
  await db.exec("SELECT pg_sleep(0.01); SELECT idem_once('later' || n) FROM generate_series(1, 200) AS n");
  assert.equal(await value("SELECT count(*) FROM idempotency.key_store WHERE scope = 'brief'"), 0);
  assert.equal(await value("SELECT idem_purge()"), 0);
  assert.equal(await value("SELECT new FROM idem_stats()"), null);
});
