// More requests than the pool has connections.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { assertFirst, assertReplay, until } from "../http.ts";
import { NONCE, transaction, write } from "./script.ts";
import { LEASE_MS, type Role, type Stage } from "./stage.ts";
import { User } from "./user.ts";

const POOL_SIZE = 5;

export function crowdCases(stage: Stage, role: Role, size: number): void {
  stage.test("serves a crowd that holds its leases at the same time", async () => {
    const users = Array.from({ length: size }, () => new User(stage, role));
    const everybody = stage.gate(size);
    const send = (user: User) => user.send([everybody.step, transaction(write(user.mark)), NONCE]);
    // One that is refused must not leave the others waiting.
    const replies = await Promise.all(users.map((user) => send(user).finally(everybody.open)));
    for (const reply of replies) assertFirst(reply);
    for (const [i, again] of (await Promise.all(users.map(send))).entries()) assertReplay(again, replies[i]!);
    const marks = users.map(({ mark }) => mark);
    assert.deepEqual((await stage.column("SELECT mark FROM work WHERE mark = ANY ($1)", marks)).sort(), marks.sort());
  });

  stage.test("keeps a lease and stores a response while the application fills its pool", async (t) => {
    const [user, gate, full] = [new User(stage, role), stage.gate(), stage.gate()];
    t.after(() => [gate, full].forEach(({ open }) => open()));
    const { reply } = await user.sendUpTo(gate, [gate.step]);
    const others = Array.from({ length: POOL_SIZE }, () => new User(stage, role).send([transaction(NONCE, full.step)], { key: undefined }));
    await until("the pool is full", () => full.visits === POOL_SIZE);
    await sleep(LEASE_MS * 1.2);
    await until("the lease is renewed", async () => (await user.status()) === "in_progress");
    gate.open();
    await until("the response is stored", async () => (await user.status()) === "completed");
    assertFirst((await reply)!);
    full.open();
    for (const other of await Promise.all(others)) assertFirst(other);
  });
}
