// A route that calls an outside service. It holds a lease, and no transaction, while it does.
import { randomUUID } from "node:crypto";
import type { Database } from "../database/connection.ts";
import { DEFAULT_TIMEOUT_MS, within } from "../database/time-limit.ts";
import { withoutTransaction } from "../database/work.ts";
import { IdempotencyError, messageOf, sqlstate, SwallowedError, TransactionMisuse } from "../errors.ts";
import { begin, HeldLease } from "../lease/held.ts";
import { toJson } from "../lease/json.ts";
import { LEASE_RULES, type LeaseSettings, type Steps } from "../lease/options.ts";
import type { SavedRequest, Work } from "../lease/progress.ts";
import { type Answer, isFinal, type IsFinal, resultOf } from "./answer.ts";
import { claimed, replayOf } from "./claim.ts";
import { type Handling, type Outcome, Thrown } from "./exchange.ts";
import { Guard } from "./guard.ts";
import { refusal } from "./problem.ts";
import { orRedirect } from "./redirect.ts";
import type { GuardOptions } from "./settings.ts";

export type { LeaseSettings };

/**
 * What a leased route gives its handler in place of a transaction.
 *
 * @example
 * const charge = await lease.step("charge", (idempotencyKey) => provider.charge(json, { idempotencyKey }));
 * return lease.finish(async (db) => Response.json(await createOrder(db, charge), { status: 201 }));
 */
export interface RouteLease<Db> extends Steps<Db> {
  /** The path and the query, as they were sent. Unlike the framework's request, completeAbandoned has it too. */
  readonly target: string;
  /** Commits the final writes together with the response that they return or send. */
  finish<T>(writes: (db: Db) => T | PromiseLike<T>): Promise<T>;
}

type Handler<Db> = Pick<Handling<RouteLease<Db>>, "target" | "run" | "collect">;

export function leasedGuard<Db>(given: GuardOptions<Db, never[]> & LeaseSettings): Guard<RouteLease<Db>> {
  const options = { ...given, route: given };
  const { kind, ttl, wait } = options;
  return new Guard(given, (source) => async (attempt, handling) => {
    const database = source as Database<Db>;
    // Without a key it gets a random one, so that its steps still have keys of their own.
    const name = { key: attempt?.key ?? randomUUID(), scope: handling.input.scope };
    const work = attempt && kind !== undefined ? { kind, http: savedRequest(handling) } : {};
    const row = attempt && await claimed(begin(database, options, { ...attempt, ttl, wait }, work));
    return row?.outcome === "replay" ? replayOf(row) : runRoute(new HeldLease(database, options, name, row), options.isFinal, handling, work);
  }, LEASE_RULES);
}

function savedRequest({ method, target, contentType, input }: Handling<never>): SavedRequest {
  try {
    return { method, target, type: contentType, body: input.body.toString("base64"), json: toJson(input.json) ?? undefined };
  } catch (error) {
    throw error instanceof RangeError ? refusal("body-invalid", "The body is nested too deeply.") : error;
  }
}

/** Runs the handler, and then either has stored its answer or releases the lease. */
export function runRoute<Db>(held: HeldLease<Db>, option: IsFinal | undefined, handler: Handler<Db>, work: Work = {}): Promise<Outcome> {
  const route = new RouteAttempt(held, option, handler);
  return held.during(work, () => route.run()).catch((error) => {
    if (!route.stored) throw error;
    // The work has committed, and every retry would get this answer.
    (held.options.onError ?? console.error)(error instanceof Thrown ? error.cause : error);
    return route.stored;
  });
}

class RouteAttempt<Db> {
  stored?: Outcome;
  private tryAgain?: Answer;
  /** Resolves when every finish so far has ended. */
  private finishing?: Promise<unknown>;
  private onFinished?: (answer: Answer) => void;
  /** Why the last finish failed, if it did. */
  private failures: unknown[] = [];

  constructor(private readonly held: HeldLease<Db>, private readonly option: IsFinal | undefined, private readonly handler: Handler<Db>) {}

  async run(): Promise<Outcome> {
    const { held, handler } = this;
    const lease: RouteLease<Db> = {
      attempt: held.attempt,
      target: handler.target,
      step: (name, call, writes) => held.step(name, call, writes) as never,
      finish: (writes) => {
        const finishing = this.finish(writes);
        this.finishing = Promise.allSettled([this.finishing, finishing]);
        return finishing;
      },
    };
    // A finish that was not awaited still decides the answer, even one that begins after the handler has returned.
    const finished = (): unknown => this.finishing;
    const answer = await withoutTransaction(held.options, async () => {
      const returned = await handler.run(lease).finally(finished);
      return this.stored ?? this.tryAgain ?? this.collectInTime(returned).finally(finished);
    });
    const decided = this.stored ?? this.tryAgain;
    if (decided) return decided;

    if (!await isFinal(answer, this.option)) return answer;
    this.checkNothingWasLost(answer, this.failures);
    return this.store(answer);
  }

  private async finish<T>(writes: (db: Db) => T | PromiseLike<T>): Promise<T> {
    if (this.stored ?? this.tryAgain) throw new TransactionMisuse("the finish came twice in one attempt");
    let returned!: T;
    let answer: Answer | undefined;
    try {
      const row = await this.held.finish((db) => orRedirect(() => writes(db)), async (value) => {
        answer = await this.handler.collect((returned = value));
        if (!await isFinal(answer, this.option)) return undefined;
        this.checkNothingWasLost(answer, []);
        return resultOf(answer);
      });
      if (row) this.stored = outcomeOf(answer!, row.expires);
      else this.tryAgain = answer;
    } catch (error) {
      this.failures = [error];
      if (!(error instanceof SwallowedError) || !answer || answer.status < 400) throw error;
      // The writes caught a database error and are undone. Their refusal is stored without them.
      await this.store(answer);
    }
    this.onFinished?.(answer!);
    return returned;
  }

  private async store(answer: Answer): Promise<Outcome> {
    return (this.stored = outcomeOf(answer, (await this.held.store(resultOf(answer))).expires));
  }

  /**
   * A handler may catch a failure of its own writes, and refuse the request. It may not claim success.
   * Nor may it decline because we could not save a step: the card may have been charged by then.
   */
  private checkNothingWasLost({ status }: Answer, failures: unknown[]): void {
    for (const cause of [...this.held.unsaved.values(), ...failures]) {
      if (cause instanceof IdempotencyError) throw cause;
      if (status < 400 || /^(?:08|5[378])/.test(sqlstate(cause) ?? "")) {
        throw new TransactionMisuse(`the handler caught the failure of a lease's writes: ${messageOf(cause)}`, { cause });
      }
    }
  }

  private collectInTime(returned: unknown): Promise<Answer> {
    const { timeoutMs = DEFAULT_TIMEOUT_MS } = this.held.options;
    // A late finish may return its response, and then nothing is sent through the framework.
    const finished = new Promise<Answer>((resolve) => (this.onFinished = resolve));
    return within(timeoutMs, Promise.race([this.handler.collect(returned), finished]), () => new TransactionMisuse(
      `the handler returned, but gave no complete response within timeoutMs (${timeoutMs} ms): return a Response, or send one`,
    ));
  }
}

function outcomeOf(answer: Answer, expires: string | null | undefined): Outcome {
  return expires ? { ...answer, expiresAt: Number(expires) } : answer;
}
