// One keyed request on its way through the application. At its end, this decides what a retry gets.
import { apart, type Holder, inContext, type RequestLine } from "../database/context.ts";
import type { Name } from "../database/statements.ts";
import { installationIn } from "../database/transaction.ts";
import { refusingHolder, Work } from "../database/work.ts";
import { IdempotencyError, LeaseLost, messageOf } from "../errors.ts";
import { HeldLease } from "../lease/held.ts";
import { endsSoon, Spending } from "../lease/spending.ts";
import { warn } from "../options.ts";
import { type Answer, Collector, isFinal, resultOf, storable } from "./answer.ts";
import type { Attempt, Incoming, Outcome } from "./exchange.ts";
import type { Reception } from "./reception.ts";

export type Head = Omit<Answer, "body">;

export interface Passage {
  /** Whether the response is still being copied. */
  readonly recording: boolean;
  run<T>(code: () => T): T;
  add(chunk: Uint8Array): void;
  /**
   * The response's end waits for this, which never fails. There is no head if there is no whole response.
   * It is early if the last byte is there, but the application has not ended the response.
   */
  end(head?: Head, isEarly?: boolean): Promise<void>;
  /** The response may never end, although the application may go on. */
  abandon(): void;
}

/** A request whose scope names nobody. It runs, so that the application can refuse it, but may not write. */
export function nobodysPassage(): Passage {
  const work = new Work({ holder: refusingHolder("was called in a request whose scope names nobody") }, "nobody");
  function end(): Promise<void> {
    work.running = false;
    // The application may have hidden the error.
    return Promise.resolve(work.refused && warn(work.refused.message));
  }
  return { recording: false, run: (code) => work.run(code), add() {}, abandon() {}, end };
}

export class KeyedPassage implements Passage, Holder {
  private readonly spending: Spending;
  private readonly body: Collector;
  private ending?: Promise<unknown>;

  constructor(
    private readonly core: Reception,
    private readonly request: Incoming,
    private readonly attempt: Attempt,
    private readonly held: HeldLease<unknown>,
    private readonly takeAgain: () => Promise<HeldLease<unknown> | Outcome>,
  ) {
    this.spending = new Spending(held, installationIn(core.database)!);
    this.body = new Collector(core.responseLimit);
    held.renew();
  }

  get recording(): boolean {
    return !this.ending && !this.body.overflow;
  }

  run<T>(code: () => T): T {
    return inContext({ watcher: this.spending, holder: this }, code);
  }

  add(chunk: Uint8Array): void {
    if (this.recording) this.body.add(chunk);
  }

  abandon(): void {
    this.held.stopRenewing();
  }

  async end(head?: Head, isEarly = false): Promise<void> {
    if (this.ending) return;
    // After an exception or a time limit, a part of the handler may still be at work.
    const mayGoOn = isEarly || !head || head.status >= 500 || head.status === 408;
    let again: Promise<void> | undefined;
    const stopping = this.spending.stop(mayGoOn ? this.held.lengthMs : 0, () => (again ??= this.spendAgain()));
    this.ending = apart(async () => {
      await stopping;
      const stored = await this.settle(head).catch((cause) => {
        this.core.log(new IdempotencyError(`the response is sent, but could not be stored: ${messageOf(cause)}`, { cause }));
      });
      await this.held.release();
      this.core.report(this.request, this.attempt, stored ?? head);
      await this.core.remember(this.attempt, stored || undefined);
    }).catch(() => {});
    // The application has not waited for a statement that is still under way, so its client must not either.
    if (await endsSoon(stopping)) await this.ending;
  }

  private async settle(head: Head | undefined): Promise<Outcome | undefined> {
    const { held, body } = this;
    // An earlier attempt may have given out a step key, which binds the key to this request.
    const isFreed = async (): Promise<boolean> => !held.spent && (held.gaveStepKey || held.attempt > 1 || await held.forget());
    if (!head || body.overflow) {
      await isFreed();
      if (body.overflow) throw body.overflow;
      return undefined;
    }
    const answer = storable({ status: head.status, headers: head.headers, body: body.bytes() });
    // A client follows a 307 or 308 with the same key.
    const isSuccess = head.status < 400 && head.status !== 307 && head.status !== 308;
    const keeps = held.spent || ((isSuccess || held.gaveStepKey) && await isFinal(answer, this.core.options.isFinal));
    // If the key cannot be forgotten, a COMMIT whose answer was lost has spent it.
    if (!keeps && await isFreed()) return undefined;
    const { expires } = await held.store(resultOf(answer));
    held.spent = true;
    return Object.assign(answer, { expiresAt: Number(expires) });
  }

  /** For a write that comes after the key was given up. */
  private async spendAgain(): Promise<void> {
    await this.ending;
    if (this.held.spent) return;
    const again = await this.takeAgain().catch((cause: unknown) => ({ cause }));
    if (!(again instanceof HeldLease)) {
      throw new LeaseLost("this write came after the request had failed, and a retry may have repeated it", { cause: again });
    }
    await again.spend().finally(() => again.release());
    this.held.spent = true;
  }

  stepKey(name: string): Promise<string | undefined> {
    return this.held.stepKey(name);
  }

  async spend(): Promise<void> {
    if (this.spending.watching) await this.spending.inDoubt();
  }

  async stepAside({ method, target }: RequestLine): Promise<Name | undefined> {
    const { held, request } = this;
    if (this.ending) return undefined;
    // The handler is making another request inside the process, whose commits we will not see.
    if (method !== request.method || target !== request.target) await this.spend();
    else await this.spending.stop();
    if (held.spent) return held.name;
    await (this.ending = held.forget().finally(() => held.release()));
    return undefined;
  }
}
