// The options that change what a key and a request are.
import assert from "node:assert/strict";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, type Call, until } from "../http.ts";
import { NONCE, type Step, write } from "./script.ts";
import type { Stage } from "./stage.ts";
import { User } from "./user.ts";

const sending = (value: object): Call => ({ body: JSON.stringify(value) });

export function optionCases(stage: Stage): void {
  stage.test("credits an event once that is delivered twice with another body", async () => {
    const user = new User(stage, "webhook");
    const deliver = (id: string, pending: number, key?: string) =>
      user.send([write(user.mark), NONCE], { key, ...sending({ id, pending_webhooks: pending }) });
    const first = assertFirst(await deliver("evt_1", 2));
    assertReplay(await deliver("evt_1", 1), first);
    assertReplay(await deliver("evt_1", 1, "ignored"), first);
    assert.deepEqual(await user.rows(), [""]);
    assertFirst(await deliver("evt_2", 2));
  });

  stage.test("refuses a request without a key where one is required, but not a GET", async () => {
    const user = new User(stage, "strict");
    assertRefusal(await user.send([write(user.mark)], { key: undefined }), "key-missing");
    assert.deepEqual(await user.rows(), []);
    assertFirst(await user.send([], { key: undefined, method: "GET" }));
  });

  stage.test("compares only what the option request gives", async () => {
    const user = new User(stage, "strict");
    // The step key keeps the key past its short ttl.
    const script: Step[] = [["providerKey", "charge"], NONCE];
    const first = assertFirst(await user.send(script, sending({ amount: 100, sent: 1 })));
    assertReplay(await user.send(script, sending({ amount: 100, sent: 2 })), first);
    assertMismatch(await user.send(script, sending({ amount: 200, sent: 1 })));
    assertMismatch(await user.send(script, { ...sending({ amount: 100, sent: 1 }), path: "/refunds" }));
  });

  stage.test("forgets a key after its ttl, unless a provider may remember it", async () => {
    const [paying, other] = [new User(stage, "strict"), new User(stage, "strict")];
    const script: Step[] = [["charge", paying.mark], write(paying.mark)];
    const first = assertFirst(await paying.send(script));
    assertFirst(await other.send([write(other.mark)]));
    await until("the later key expires", async () => (await other.status()) === "absent");
    assertFirst(await other.send([write(other.mark)]));
    assertReplay(await paying.send(script), first);
    assert.deepEqual([await paying.rows(), await other.rows(), stage.provider.callsOf(paying.mark).length], [[""], ["", ""], 1]);
  });
}
