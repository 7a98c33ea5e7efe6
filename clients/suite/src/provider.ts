// A payment provider that speaks a little of Stripe's API. It drops repeated keys and records every call.
// It also lets a test stop a request at a named point, of its own or of the service.
import { randomUUID } from "node:crypto";
import type http from "node:http";
import { text } from "node:stream/consumers";
import { listen } from "./http.ts";

/** The amount that is always declined. */
export const DECLINED = 402;

/** The points that an order passes, in order. Those with a colon are the provider's own. */
export const POINTS = [
  "begun", "charge:asked", "charge:done", "charged", "capture:asked", "capture:done", "capturing", "captured",
  "finishing", "finished",
] as const;
export type Point = (typeof POINTS)[number];

/** What the service does at a point. At its own points, the provider answers 500 for any but "go". */
export type Order = "go" | "throw" | "busy";

export interface ProviderCall {
  action: "charge" | "capture";
  key: string;
  /** Whether it was dropped as a duplicate. */
  repeated: boolean;
}

export interface Hold {
  reached: Promise<void>;
  release: (order?: Order) => void;
}

type Answer = [status: number, body: object];

const OUTAGE: Answer = [500, { error: { type: "api_error", message: "The provider failed." } }];

export class Provider {
  url = "";
  close = (): void => {};
  private readonly calls = new Map<string, ProviderCall[]>();
  private readonly answers = new Map<string, Answer>();
  /** The mark of each charge, by its id. */
  private readonly charges = new Map<string, string>();
  private readonly failing = new Set<string>();
  private readonly holds = new Map<string, () => Promise<Order>>();

  async start(): Promise<this> {
    return Object.assign(this, await listen((req, res) => {
      this.serve(req, res).catch((error: Error) => res.writeHead(500).end(error.message));
    }));
  }

  callsOf(mark: string): ProviderCall[] {
    return this.calls.get(mark) ?? [];
  }

  chargesOf(mark: string): string[] {
    return [...this.charges].filter(([, other]) => other === mark).map(([id]) => id);
  }

  /** The next charge with this mark is made, but its answer is a 500, which is repeated like any other. */
  failAfterCharging(mark: string): void {
    this.failing.add(mark);
  }

  /** From now on the keys that came with this mark are new again, as after the provider's retention. */
  forget(mark: string): void {
    for (const { key } of this.callsOf(mark)) this.answers.delete(key);
  }

  /** Stops the next request with this mark that comes to the point. */
  hold(mark: string, point: Point | "occupied"): Hold {
    let release!: (order: Order) => void;
    const released = new Promise<Order>((resolve) => (release = resolve));
    const reached = new Promise<void>((resolve) => this.holds.set(`${point} ${mark}`, () => {
      resolve();
      return released;
    }));
    return { reached, release: (order = "go") => release(order) };
  }

  private async pass(mark: string, point: string): Promise<Order> {
    const hold = this.holds.get(`${point} ${mark}`);
    this.holds.delete(`${point} ${mark}`);
    return hold ? hold() : "go";
  }

  private async serve(req: http.IncomingMessage, res: http.ServerResponse): Promise<void> {
    const body = await text(req);
    const [, point] = /^\/points\/(\w+)$/.exec(req.url!) ?? [];
    if (point) return void res.end(await this.pass(body, point));

    const [status, answer] = await this.call(req.url!, String(req.headers["idempotency-key"]), new URLSearchParams(body));
    res.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(answer));
  }

  private async call(path: string, key: string, form: URLSearchParams): Promise<Answer> {
    const [, id] = /^\/v1\/charges\/(\w+)\/capture$/.exec(path) ?? [];
    const mark = path === "/v1/charges" ? form.get("description") : this.charges.get(id ?? "");
    if (!mark) return [404, { error: { type: "invalid_request_error", message: `Nothing is at ${path}.` } }];

    const action = id ? "capture" : "charge";
    if ((await this.pass(mark, `${action}:asked`)) !== "go") return OUTAGE;
    const earlier = this.answers.get(key);
    const answer = earlier ?? (id ? [200, { id, object: "charge", captured: true }] : this.charge(mark, Number(form.get("amount"))));
    this.answers.set(key, answer);
    this.calls.set(mark, [...this.callsOf(mark), { action, key, repeated: earlier !== undefined }]);
    return (await this.pass(mark, `${action}:done`)) === "go" ? answer : OUTAGE;
  }

  private charge(mark: string, amount: number): Answer {
    if (amount === DECLINED) return [402, { error: { type: "card_error", code: "card_declined", message: "Declined." } }];
    const id = `ch_${randomUUID().replaceAll("-", "")}`;
    this.charges.set(id, mark);
    return this.failing.delete(mark) ? OUTAGE : [200, { id, object: "charge", amount }];
  }
}
