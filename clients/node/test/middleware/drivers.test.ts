// Each driver has a hook of its own, so each gets every case that depends on one, and both editions.
import assert from "node:assert/strict";
import { assertFirst, assertReplay, until } from "../../../suite/src/http.ts";
import { type Step, THROW, transaction, write } from "../../../suite/src/middleware/script.ts";
import type { Stage } from "../../../suite/src/middleware/stage.ts";
import { PARTS } from "../../../suite/src/middleware/suite.ts";
import { User } from "../../../suite/src/middleware/user.ts";
import { suiteOn } from "./stacks.ts";

const queued = (...steps: Step[]): Step => ["queue", steps] as unknown as Step;

function sharedQueueCase(stage: Stage): void {
  stage.test("keeps a payment that a shared queue writes in the context of a request that fails", async () => {
    const [failing, paying] = [new User(stage), new User(stage)];
    const [running, joined, failure] = [stage.gate(), stage.gate(1), stage.gate()];
    const { reply } = await failing.sendUpTo(running, [queued(running.step), failure.step, THROW]);
    const script: Step[] = [["parallel", [queued(transaction(write(paying.mark)))], [joined.step]]];
    const payment = paying.send(script);
    await until("the payment is in the queue", () => joined.visits > 0);
    running.open();
    const first = assertFirst(await payment);
    failure.open();
    assertFirst((await reply)!, 500);
    assertReplay(await paying.send(script), first);
    assert.deepEqual(await paying.rows(), [""]);
  });
}

suiteOn("express", "pg", "portable", PARTS, { cases: sharedQueueCase });
suiteOn("fastify", "postgres", "C", PARTS);
