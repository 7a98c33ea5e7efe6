// Each case sends its requests as a user of its own, with the key "key".
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { call, type Call, json, type Reply, until } from "../http.ts";
import { namesIn, type Step } from "./script.ts";
import type { Gate, Role, Stage } from "./stage.ts";

export class User {
  /** The scope, and the start of the marks of this user's rows. */
  readonly mark = randomUUID();

  constructor(private readonly stage: Stage, private readonly role: Role = "on") {}

  /** The script is in a header, so a retry with another one is the same request. */
  request(script: Step[], request: Call = {}): Call {
    this.stage.need(namesIn(script));
    const headers = { "X-User": this.mark, "X-Mark": this.mark, "X-Script": JSON.stringify(script), ...request.headers };
    return { key: "key", ...request, headers };
  }

  send(script: Step[], request?: Call, role = this.role): Promise<Reply> {
    return call(this.stage.services[role].url, this.request(script, request));
  }

  /** Waits until the request has come to the gate. `reply` is undefined if the service dies. */
  async sendUpTo(gate: Gate, script: Step[], role = this.role): Promise<{ reply: Promise<Reply | undefined> }> {
    let early: string | undefined;
    const reply = this.send(script, {}, role).catch(() => undefined);
    void reply.then((got) => (early = `${got?.status} ${got?.body.toString()}`));
    await until("the request comes to its gate", () => gate.visits > 0 || early !== undefined);
    assert.ok(gate.visits > 0, `the request ended before its gate: ${early}`);
    return { reply };
  }

  /** Retries as a client does, for as long as the key is in progress. */
  async retry(script: Step[]): Promise<Reply> {
    let reply!: Reply;
    await until("a retry is let in", async () => (await this.status()) !== "in_progress" && (reply = await this.send(script)).status !== 409);
    return reply;
  }

  /** What follows the mark in each of this user's rows, sorted. */
  async rows(): Promise<string[]> {
    return (await this.stage.column<string>("SELECT substr(mark, length($1) + 1) FROM work WHERE starts_with(mark, $1)", this.mark)).sort();
  }

  async status(): Promise<string> {
    return (await this.stage.column<string>("SELECT outcome FROM idem_lookup('key', scope => $1)", this.mark))[0]!;
  }
}

export function results(reply: Reply): unknown[] {
  return JSON.parse(reply.body.toString()) as unknown[];
}

export function assertInterrupted(reply: Reply): void {
  const { "idempotent-replayed": replayed, "content-type": type, "retry-after": retryAfter } = reply.headers;
  assert.deepEqual([reply.status, replayed, type, retryAfter], [500, "true", "application/problem+json", undefined], reply.body.toString());
  const problem = json(reply);
  assert.deepEqual([problem.type, problem.status, typeof problem.detail], ["urn:idempotency:interrupted", 500, "string"]);
}
