// What a retry gets from the middleware while its service stays alive.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, type Call, type Reply, until } from "../http.ts";
import { attempt, NONCE, sql, status, type Step, THROW, transaction, write } from "./script.ts";
import { LEASE_MS, type Stage } from "./stage.ts";
import { assertInterrupted, results, User } from "./user.ts";

const CORRECTED = { body: '{"amount": 200}' };
const ERRORS = sql("SELECT 'errors'");
const inflatingTo = (size: number): Call =>
  ({ body: gzipSync(Buffer.alloc(size)), headers: { "Content-Type": "application/octet-stream", "Content-Encoding": "gzip" } });

async function assertReplays(user: User, script: Step[], code: number, rows: string[], request?: Call): Promise<Reply> {
  const first = assertFirst(await user.send(script, request), code);
  assertReplay(await user.send(script, request), first);
  assert.deepEqual(await user.rows(), rows);
  return first;
}

function untouchedCases(stage: Stage): void {
  const passing: Record<string, Call> = {
    "no key": { key: undefined },
    "no key and no user": { key: undefined, headers: { "X-User": undefined } },
    "no key and invalid JSON": { key: undefined, body: "{" },
    "no key and a body past the limit": { key: undefined, ...inflatingTo(11e6) },
    "the method GET": { method: "GET" },
    "a path that is skipped": { path: "/skipped" },
  };
  for (const [what, request] of Object.entries(passing)) {
    stage.test(`passes a request with ${what}`, async () => {
      const user = new User(stage);
      for (let i = 0; i < 2; i++) assertFirst(await user.send([write(user.mark)], request));
      assert.deepEqual([await user.rows(), await user.status()], [["", ""], "absent"]);
    });
  }

  for (const method of ["HEAD", "OPTIONS"]) {
    stage.test(`passes a request with the method ${method}`, async () => {
      const user = new User(stage);
      const { status: code } = await user.send([], { method, body: "" });
      assert.deepEqual([code < 300, await user.status()], [true, "absent"]);
    });
  }

  for (const [type, body] of [["application/json", '{"text": "a b"}'], ["application/x-www-form-urlencoded", "text=a+b"]]) {
    stage.test(`leaves a body of ${type} for the application to read`, async () => {
      const first = await assertReplays(new User(stage), [], 201, [], { path: "/echo", body, headers: { "Content-Type": type } });
      assert.equal(first.body.toString(), "a b");
    });
  }
}

function keyCases(stage: Stage): void {
  for (const method of ["POST", "PUT", "PATCH", "DELETE"]) {
    stage.test(`guards the method ${method}`, async () => {
      const user = new User(stage);
      await assertReplays(user, [write(user.mark), NONCE], 201, [""], { method, headers: { "Content-Length": 2 }, body: "{}" });
      assertMismatch(await user.send([write(user.mark)], CORRECTED));
    });
  }

  stage.test("keeps users and keys apart", async () => {
    const [alice, bob] = [new User(stage), new User(stage)];
    await assertReplays(alice, [write(alice.mark)], 201, [""]);
    await assertReplays(bob, [write(bob.mark)], 201, [""]);
    await assertReplays(alice, [write(alice.mark)], 201, ["", ""], { key: "another" });
  });

  stage.test("replays the headers, and repeated ones in their order", async () => {
    const headers: Step[] = [["header", "Location", "/orders/1"], ["header", "X-Note", "b"], ["header", "X-Note", "a"]];
    const first = await assertReplays(new User(stage), [...headers, status(303), NONCE], 303, []);
    assert.deepEqual([first.headers.location, first.headers["x-note"]], ["/orders/1", "b, a"]);
  });

  stage.test("answers 409 while the first attempt runs, for longer than its lease", async () => {
    const [user, gate] = [new User(stage), stage.gate()];
    const script = [gate.step, write(user.mark), NONCE];
    const { reply } = await user.sendUpTo(gate, script);
    await sleep(LEASE_MS * 1.2);
    await until("the lease is renewed", async () => (await user.status()) === "in_progress");
    assertRefusal(await user.send([]).finally(gate.open), "in-progress");
    const first = assertFirst((await reply)!);
    assertReplay(await user.send(script), first);
  });

  stage.test("works once for twenty requests at a time", async () => {
    const user = new User(stage);
    const sentAt = performance.now();
    const all = await Promise.all(Array.from({ length: 20 }, () => user.send([transaction(write(user.mark)), NONCE])));
    // On a machine so busy that a lease runs out, an owner that was taken over fails.
    const refusals = performance.now() - sentAt < LEASE_MS ? [409] : [409, 500];
    const replies = all.filter((reply) => !refusals.includes(reply.status));
    const first = assertFirst(replies.find(({ headers }) => !headers["idempotent-replayed"])!);
    for (const reply of replies) if (reply !== first) assertReplay(reply, first);
    assert.deepEqual(await user.rows(), [""]);
  });

  stage.test("takes a body of up to 10 MB", async () => {
    const user = new User(stage);
    assertRefusal(await user.send([write(user.mark)], inflatingTo(11e6)), "body-too-large");
    await assertReplays(user, [write(user.mark)], 201, [""], inflatingTo(9e6));
  });

  stage.test("runs a request of nobody, but refuses its writes and stores nothing", async () => {
    const user = new User(stage);
    const nobody = { headers: { "X-User": undefined } };
    assertFirst(await user.send([NONCE, ["throw", 401]], nobody), 401);
    for (let i = 0; i < 2; i++) assertFirst(await user.send([NONCE, transaction(NONCE)], nobody));
    for (const step of [write(user.mark), transaction(write(user.mark)), sql(`SELECT suite.write('${user.mark}')`)]) {
      assertFirst(await user.send([step], nobody), 500);
    }
    assert.deepEqual(await user.rows(), []);
    assert.match((await user.send([attempt(write(user.mark))], nobody)).body.toString(), /scope/i);
  });

  stage.test("tells onOutcome about the request", async () => {
    const user = new User(stage);
    await assertReplays(user, [write(user.mark)], 201, [""]);
    assertMismatch(await user.send([], CORRECTED));
    const lines = (): string[] => stage.services.on.output.match(new RegExp(`^outcome .*${user.mark}.*(?=\n)`, "gm")) ?? [];
    await until("three outcomes are printed", () => lines().length >= 3);
    const expected = [["new", 201], ["replay", 201], ["reused", 422]];
    assert.deepEqual(lines().sort(), expected.map(([outcome, code]) => `outcome ${outcome} key ${user.mark} POST /orders ${code}`));
  }, ["onOutcome"]);
}

/** The table "What happened", as far as it needs no crash. */
function retryCases(stage: Stage): void {
  const endings: Record<string, [Step[], number]> = {
    "a 307, which the client follows with the same key": [[status(307)], 307],
    "a 400": [[status(400)], 400],
    "a 409 with Retry-After": [[status(409), ["header", "Retry-After", "5"]], 409],
    "a 429": [[status(429)], 429],
    "a 500": [[status(500)], 500],
    "a thrown 403": [[["throw", 403]], 403],
    "a thrown error": [[THROW], 500],
    "a 200 that isFinal refuses": [[ERRORS, status(200)], 200],
  };
  for (const [what, [ending, code]] of Object.entries(endings)) {
    stage.test(`replays ${what} after a write`, async () => {
      const user = new User(stage);
      await assertReplays(user, [write(user.mark), NONCE, ...ending], code, [""]);
    });

    stage.test(`runs a corrected request after ${what} with nothing committed`, async () => {
      const user = new User(stage);
      const script = [NONCE, transaction(NONCE), attempt(transaction(write(user.mark), THROW)), ...ending];
      for (let i = 0; i < 2; i++) assertFirst(await user.send(script), code);
      await assertReplays(user, [write(user.mark)], 201, [""], CORRECTED);
    });
  }

  for (const code of [200, 303]) {
    stage.test(`replays a ${code} with nothing committed`, () => assertReplays(new User(stage), [NONCE, status(code)], code, []));
  }

  stage.test("does not count a write that is apart", async () => {
    const user = new User(stage);
    const log: Step = ["apart", [write(`${user.mark}-log`), transaction(write(`${user.mark}-log`))]];
    assertFirst(await user.send([log, status(400)]), 400);
    await assertReplays(user, [log, write(user.mark), status(400)], 400, ["", "-log", "-log", "-log", "-log"], CORRECTED);
  });

  stage.test("replays a failure after spend", () => assertReplays(new User(stage), [["spend"], NONCE, status(503)], 503, []));

  stage.test("replays a failure after spend in a transaction that rolls back", () =>
    assertReplays(new User(stage), [transaction(NONCE, ["spend"], THROW)], 500, []));

  stage.test("lets spend and apart do nothing without a key", async () => {
    const user = new User(stage);
    assertFirst(await user.send([["spend"], ["apart", [write(user.mark)]]], { key: undefined }));
    assert.deepEqual(await user.rows(), [""]);
  });

  stage.test("lets a write commit after the response", async () => {
    for (const code of [202, 400]) {
      const [user, gate] = [new User(stage), stage.gate()];
      assertFirst(await user.send([["background", [gate.step, write(user.mark), transaction(write(user.mark))]], status(code)]), code);
      gate.open();
      await until("both rows are written", async () => (await user.rows()).length === 2);
    }
  });

  stage.test("loses no write that races with the response", async () => {
    for (let i = 0; i < 5; i++) {
      const user = new User(stage);
      const script: Step[] = [["background", [write(user.mark)]], status(202)];
      const first = assertFirst(await user.send(script), 202);
      await until("the row is written", async () => (await user.rows()).length > 0);
      assertReplay(await user.send(script), first);
    }
  });
}

function responseCases(stage: Stage): void {
  function open(user: User, script: Step[]): http.ClientRequest {
    const headers = { ...user.request(script).headers, "Idempotency-Key": "key", "Content-Type": "application/json" };
    return http.request(`${stage.services.on.url}/orders`, { method: "POST", headers, agent: false }).on("error", () => {}).end('{"amount": 100}');
  }

  stage.test("streams a response as it is written, and replays all of it", async () => {
    const [user, gate] = [new User(stage), stage.gate()];
    const [response] = (await once(open(user, [["stream", [gate.step]]]), "response")) as [http.IncomingMessage];
    let received = "";
    const ended = once(response.setEncoding("utf8").on("data", (text: string) => (received += text)), "end");
    await until("the first line arrives", () => received === "first\n");
    gate.open();
    await ended;
    assert.equal(received, "first\nlast\n");
    assertReplay(await user.send([]), { status: 201, headers: response.headers, body: Buffer.from(received) });
  });

  stage.test("does not repeat the work of a client that has hung up", async () => {
    const [user, gate] = [new User(stage), stage.gate()];
    const script = [write(user.mark), gate.step, NONCE];
    const request = open(user, script);
    await until("the request comes to its gate", () => gate.visits > 0);
    await new Promise((resolve) => request.on("close", resolve).destroy());
    gate.open();
    // A server may cancel such a request, which leaves no response to store.
    const reply = await user.retry(script);
    if (reply.status === 201) assert.equal(reply.headers["idempotent-replayed"], "true");
    else assertInterrupted(reply);
    assert.deepEqual(await user.rows(), [""]);
  });

  stage.test("sends a response that is too large to store, and then answers interrupted", async () => {
    const user = new User(stage);
    const script = [write(user.mark), sql("SELECT repeat('x', 17000000)")];
    const first = await user.send(script);
    assert.deepEqual([first.status, (results(first)[0] as string).length], [201, 17_000_000]);
    assertInterrupted(await user.retry(script));
    assert.deepEqual(await user.rows(), [""]);
  });
}

function providerCases(stage: Stage): void {
  const { provider } = stage;

  stage.test("gives the step keys of the vectors, and none without a key", async () => {
    const vectors = JSON.parse(readFileSync(new URL("../leased-vectors.json", import.meta.url), "utf8")) as [string, string, string, string][];
    for (const [scope, key, name, expected] of vectors.filter((vector) => /^[\w-]+$/.test(vector.join("")))) {
      // A "try again" lets the next vector, and the next run, use the same key.
      const reply = await new User(stage).send([["providerKey", name], status(503)], { key, headers: { "X-User": scope } });
      assert.deepEqual(results(assertFirst(reply, 503)), [expected]);
    }
    assert.deepEqual(results(await new User(stage).send([["providerKey", "charge"]], { key: undefined })), [null]);
  });

  stage.test("stores a decline without writes once it has given out a step key", async () => {
    await assertReplays(new User(stage), [["providerKey", "charge"], NONCE, status(402)], 402, []);
  });

  stage.test("charges once when the provider's answer is lost, and keeps the key for that request", async () => {
    const user = new User(stage);
    const script: Step[] = [["charge", user.mark], transaction(write(user.mark))];
    provider.hold(user.mark, "charge:done").release("throw");
    assertFirst(await user.send(script), 500);
    assertMismatch(await user.send(script, CORRECTED));
    const first = await assertReplays(user, script, 201, [""]);
    assert.deepEqual(results(first), provider.chargesOf(user.mark));
    assert.deepEqual(provider.callsOf(user.mark).map(({ repeated }) => repeated), [false, true]);
  });

  stage.test("does not ask a provider again that has forgotten the key", async () => {
    const user = new User(stage);
    const script: Step[] = [["charge", user.mark], write(user.mark)];
    const first = assertFirst(await user.send(script));
    provider.forget(user.mark);
    assertReplay(await user.send(script), first);
    assert.equal(provider.callsOf(user.mark).length, 1);
  });
}

export function ruleCases(stage: Stage): void {
  describe("requests that pass", { concurrency: 4 }, () => untouchedCases(stage));
  describe("keys", { concurrency: 4 }, () => keyCases(stage));
  describe("retries", { concurrency: 4 }, () => retryCases(stage));
  describe("providers", { concurrency: 4 }, () => providerCases(stage));
  describe("responses", () => responseCases(stage));

  stage.test("ends a response only once it is stored", async () => {
    const [user, gate] = [new User(stage), stage.gate()];
    const { reply } = await user.sendUpTo(gate, [write(user.mark), gate.step]);
    const resume = stage.services.on.wire.stall();
    gate.open();
    const early = await Promise.race([reply, sleep(300)]);
    const stored = await user.status().finally(resume);
    if (early) assert.equal(stored, "completed");
    assertFirst((await reply)!);
  });
}
