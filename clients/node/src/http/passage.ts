// One keyed request on its way through the application. At its end, this decides what a retry gets.
import { apart, type Context, inContext } from "../database/context.ts";
import { refusingHolder, Work } from "../database/work.ts";
import { IdempotencyError, LeaseLost, messageOf } from "../errors.ts";
import { HeldLease } from "../lease/held.ts";
import type { Spending } from "../lease/spending.ts";
import { warn } from "../options.ts";
import { type Answer, Collector, isFinal, type IsFinal, resultOf, storable } from "./answer.ts";
import type { Outcome } from "./exchange.ts";

export type Head = Omit<Answer, "body">;

export interface Passage {
  /** Whether the response is still being copied. */
  readonly recording: boolean;
  run<T>(code: () => T): T;
  add(chunk: Uint8Array): void;
  /** The response's end waits for this, which never fails. There is no head if there is no whole response. */
  end(head?: Head): Promise<void>;
  /** The response may never end, although the application may go on. */
  abandon(): void;
}

/** A request whose scope names nobody. It runs, so that the application can refuse it, but may not write. */
export class NobodysPassage implements Passage {
  readonly recording = false;
  private readonly work = new Work({ holder: refusingHolder("was called in a request whose scope names nobody") }, "nobody");

  run<T>(code: () => T): T {
    return this.work.run(code);
  }

  add(): void {}

  abandon(): void {}

  end(): Promise<void> {
    this.work.running = false;
    // The application may have hidden the error.
    if (this.work.refused) warn(this.work.refused.message);
    return Promise.resolve();
  }
}

interface Surroundings {
  options: { isFinal?: IsFinal };
  limit: number;
  log(error: unknown): void;
  takeAgain(): Promise<HeldLease<unknown> | Outcome>;
  ended(outcome: Partial<Outcome> | undefined): Promise<void> | undefined;
}

export class KeyedPassage implements Passage {
  private readonly context: Context;
  private readonly body: Collector;
  private ending?: Promise<unknown>;

  constructor(private readonly held: HeldLease<unknown>, private readonly spending: Spending, private readonly around: Surroundings) {
    this.body = new Collector(around.limit);
    this.context = {
      watcher: spending,
      holder: {
        stepKey: (name) => held.stepKey(name),
        spend: async () => void (spending.watching && await spending.inDoubt()),
        stepAside: () => this.stepAside(),
      },
    };
  }

  get recording(): boolean {
    return !this.ending && !this.body.overflow;
  }

  run<T>(code: () => T): T {
    return inContext(this.context, code);
  }

  add(chunk: Uint8Array): void {
    if (this.recording) this.body.add(chunk);
  }

  abandon(): void {
    this.held.stopRenewing();
  }

  async end(head?: Head): Promise<void> {
    await (this.ending ??= apart(async () => {
      const stored = await this.settle(head).catch((cause) => {
        this.around.log(new IdempotencyError(`the response is sent, but could not be stored: ${messageOf(cause)}`, { cause }));
      });
      await this.held.release();
      await this.around.ended(stored ?? head);
    }).catch(() => {}));
  }

  private async settle(head: Head | undefined): Promise<Outcome | undefined> {
    const { held, body } = this;
    // Such a status may come from a time limit, while the handler is still at work.
    const mayGoOn = head !== undefined && (head.status >= 500 || head.status === 408);
    let again: Promise<void> | undefined;
    await this.spending.stop(mayGoOn ? held.lengthMs : 0, () => (again ??= this.spendAgain()));
    // An earlier attempt may have given out a step key, which binds the key to this request.
    const isFreed = async (): Promise<boolean> => !held.spent && (held.gaveStepKey || held.attempt > 1 || await held.forget());
    if (!head || body.overflow) {
      await isFreed();
      if (body.overflow) throw body.overflow;
      return undefined;
    }
    const answer = storable({ status: head.status, headers: head.headers, body: body.bytes() });
    const keeps = held.spent || ((head.status < 400 || held.gaveStepKey) && await isFinal(answer, this.around.options.isFinal));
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
    const again = await this.around.takeAgain().catch((cause: unknown) => ({ cause }));
    if (!(again instanceof HeldLease)) {
      throw new LeaseLost("this write came after the request had failed, and a retry may have repeated it", { cause: again });
    }
    await again.spend().finally(() => again.release());
    this.held.spent = true;
  }

  private async stepAside(): Promise<{ key: string; scope: string } | undefined> {
    const { held } = this;
    if (this.ending) return undefined;
    await this.spending.stop();
    if (held.spent) return held.name;
    await (this.ending = held.forget().finally(() => held.release()));
    return undefined;
  }
}
