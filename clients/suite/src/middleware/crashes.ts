// A service that loses its connection, freezes or dies around its first commit, and another that gets the retry.
import assert from "node:assert/strict";
import { before, describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, until } from "../http.ts";
import { attempt, namesIn, NONCE, slowWrite, sql, type Step, THROW, transaction, write } from "./script.ts";
import type { Stage } from "./stage.ts";
import { assertInterrupted, results, User } from "./user.ts";

const commits: Record<string, (step: Step) => Step> = { "a transaction": transaction, "a lone statement": (step) => step };

/** Where the service is killed, what a retry then gets, and the rows after that. */
const kills: Record<string, [script: (mark: string, kill: Step) => Step[], "runs" | "interrupted", rows: string[]]> = {
  "before anything": [(m, kill) => [kill, write(m)], "runs", [""]],
  "after reads": [(m, kill) => [NONCE, transaction(NONCE), kill, write(m)], "runs", [""]],
  "before the first commit": [(m, kill) => [transaction(write(m), kill)], "runs", [""]],
  "after a rollback": [(m, kill) => [attempt(transaction(write(m), THROW)), kill, write(m)], "runs", [""]],
  "after a write that is apart": [(m, kill) => [["apart", [write(`${m}-log`)]], kill, write(m)], "runs", ["", "-log", "-log"]],
  "between a charge and its order": [(m, kill) => [["charge", m], kill, transaction(write(m))], "runs", [""]],
  "between two commits": [(m, kill) => [transaction(write(m)), kill, write(`${m}-second`)], "interrupted", [""]],
  "after a lone write": [(m, kill) => [write(m), kill], "interrupted", [""]],
  "after a write inside SELECT f()": [(m, kill) => [sql(`SELECT suite.write('${m}')`), kill], "interrupted", [""]],
  "after a COPY": [(m, kill) => [["copy", m], kill], "interrupted", [""]],
  "after spend": [(m, kill) => [["spend"], kill, write(m)], "interrupted", []],
  "after a charge and its order": [(m, kill) => [["charge", m], write(m), kill], "interrupted", [""]],
  "in the middle of its response": [(m, kill) => [write(m), ["stream", [kill]]], "interrupted", [""]],
};

function cutCases(stage: Stage): void {
  for (const [what, commit] of Object.entries(commits)) {
    stage.test(`replays the error if the answer to the commit of ${what} is lost`, async () => {
      const user = new User(stage, "victim");
      const script = [commit(slowWrite(user.mark))];
      const held = await stage.holdCommit(user.mark);
      const reply = user.send(script);
      stage.services.victim.wire.cut(await held.backend());
      // A middleware that guesses that the commit failed has time to give the key away.
      await Promise.race([reply, sleep(300)]);
      held.release();
      const first = assertFirst(await reply, 500);
      assertReplay(await user.send(script), first);
      assert.deepEqual(await user.rows(), [""]);
    });

    stage.test(`runs again if the server ends the commit of ${what}`, async () => {
      const user = new User(stage, "victim");
      const script = [commit(slowWrite(user.mark))];
      const held = await stage.holdCommit(user.mark);
      const reply = user.send(script);
      await stage.column("SELECT pg_terminate_backend($1)", await held.backend());
      assertFirst(await reply, 500);
      held.release();
      assert.deepEqual(await user.rows(), []);
      assertFirst(await user.send(script));
      assert.deepEqual(await user.rows(), [""]);
    });
  }
}

/** A write on a Citus worker gives the transaction no id, and only idem_spend can tell it from a read. */
function unseenWriteCase(stage: Stage): void {
  stage.test("lets idem_spend judge a transaction that seems to have only read, also after the lease has changed", async () => {
    const [user, gate] = [new User(stage), stage.gate()];
    const statement = `SELECT 'unseen-${user.mark}'`;
    const listener = stage.services.victim.wire.listen();
    const { reply } = await user.sendUpTo(gate, [["providerKey", "charge"], transaction(sql(statement)), gate.step], "victim");
    const sentAfter = listener.stop().map((text) => text.split(statement)[1] ?? "").join("");
    gate.open();
    await reply;
    assert.ok(sentAfter.includes(user.mark), "the transaction committed without naming its scope");
  });
}

function frozenCase(stage: Stage): void {
  stage.test("lets a frozen owner commit nothing after a takeover, but store its response after an interruption", async (t) => {
    async function heldAt(script: (mark: string, freeze: Step) => Step[]) {
      const [user, gate] = [new User(stage), stage.gate()];
      return { user, gate, ...await user.sendUpTo(gate, script(user.mark, gate.step), "victim") };
    }
    const overtaken = await Promise.all([
      heldAt((m, freeze) => [freeze, write(m)]),
      heldAt((m, freeze) => [transaction(write(m), freeze)]),
      heldAt((m, freeze) => [freeze, ["spend"], ["apart", [write(`${m}-email`)]]]),
    ]);
    const spent = await heldAt((m, freeze) => [write(m), freeze, write(`${m}-second`), NONCE]);

    stage.services.victim.signal("SIGSTOP");
    t.after(() => stage.services.victim.signal("SIGCONT"));
    const replies = await Promise.all(overtaken.map(({ user }) => user.retry([write(user.mark), NONCE])));
    assertInterrupted(await spent.user.retry([write(spent.user.mark)]));
    stage.services.victim.signal("SIGCONT");

    for (const [i, { user, gate, reply }] of overtaken.entries()) {
      gate.open();
      assert.ok([409, 500].includes((await reply)!.status), "the former owner claimed success");
      assertReplay(await user.send([]), assertFirst(replies[i]!));
      assert.deepEqual(await user.rows(), [""]);
    }
    spent.gate.open();
    const late = assertFirst((await spent.reply)!);
    assertReplay(await spent.user.send([]), late);
    assert.deepEqual(await spent.user.rows(), ["", "-second"]);
  });
}

/** One kill finds a request at every point, which spares a start of the service for each. */
function killCases(stage: Stage): void {
  const waiting = Object.entries(kills).map(([title, kill]) => ({ title, kill, user: new User(stage), script: [] as Step[] }));
  const committing = Object.entries(commits).map(([what, commit]) => ({ what, commit, user: new User(stage), release: () => {} }));
  const answered = new User(stage);
  let answer: unknown;

  before(async () => {
    answer = results(assertFirst(await answered.send([write(answered.mark), NONCE], {}, "victim")));
    const gates = await Promise.all(waiting.map(async (each) => {
      const gate = stage.gate();
      each.script = each.kill[0](each.user.mark, gate.step);
      if (stage.lacking([each.title, ...namesIn(each.script)]) === undefined) await each.user.sendUpTo(gate, each.script, "victim");
      return gate;
    }));
    // These come last: the renewal of each may wait for its commit, on another of the pool's connections.
    for (const each of committing) {
      const held = await stage.holdCommit(each.user.mark);
      each.release = held.release;
      each.user.send([each.commit(slowWrite(each.user.mark))], {}, "victim").catch(() => {});
      await held.backend();
    }
    await stage.services.victim.kill();
    for (const gate of gates) gate.open();
  }, { timeout: 240_000 });

  for (const each of waiting) {
    stage.test(each.title, async () => {
      const { user, script, kill: [, outcome, rows] } = each;
      stage.need(namesIn(script));
      const reply = await user.retry(script);
      if (outcome === "runs") assertReplay(await user.send(script), assertFirst(reply));
      else for (const got of [reply, await user.send(script)]) assertInterrupted(got);
      assertMismatch(await user.send(script, { body: "{}" }));
      assert.deepEqual(await user.rows(), rows);
      assert.equal(stage.provider.chargesOf(user.mark).length, Number(namesIn(script).includes("charge")));
    });
  }

  for (const each of committing) {
    stage.test(`during the commit of ${each.what}`, async () => {
      const { user } = each;
      assertRefusal(await user.send([write(user.mark)]).finally(each.release), "in-progress");
      await until("the commit ends", async () => (await user.rows()).length > 0);
      assertInterrupted(await user.retry([write(user.mark)]));
      assert.deepEqual(await user.rows(), [""]);
    });
  }

  stage.test("after its response", async () => {
    const reply = await answered.send([write(answered.mark), NONCE]);
    assert.deepEqual([reply.headers["idempotent-replayed"], results(reply), await answered.rows()], ["true", answer, [""]]);
  });
}

export function crashCases(stage: Stage): void {
  describe("a connection that is cut", () => cutCases(stage));
  describe("a write that the service cannot see", () => unseenWriteCase(stage));
  describe("a service that freezes", () => frozenCase(stage));
  describe("a service that is killed", () => killCases(stage));
}
