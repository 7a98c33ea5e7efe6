// The middleware, apart from any framework. It takes a lease, and lets the application run as it would without it.
import { currentContext } from "../database/context.ts";
import type { Name } from "../database/statements.ts";
import { watchLoadedCopies } from "../drivers/pg-watch.ts";
import { begin, HeldLease } from "../lease/held.ts";
import { type LeaseSettings, RENEWAL_RULES } from "../lease/options.ts";
import { checkText, FUNCTION } from "../options.ts";
import { claimed, replayOf } from "./claim.ts";
import type { Attempt, Incoming, Outcome } from "./exchange.ts";
import { idAsText } from "./key.ts";
import { KeyedPassage, nobodysPassage, type Passage } from "./passage.ts";
import type { Problem } from "./problem.ts";
import { namesNobody, Reception } from "./reception.ts";
import type { MiddlewareOptions } from "./settings.ts";
import { fingerprint } from "./short-way.ts";
import { storedRequest } from "./stored-request.ts";

export const SAFE_METHODS = ["GET", "HEAD", "OPTIONS"];

export class Middleware extends Reception {
  declare readonly options: MiddlewareOptions<never[]>;
  private readonly leaseOptions: MiddlewareOptions<never[]> & LeaseSettings;
  private hasServed = false;

  constructor(options: MiddlewareOptions<never[]>) {
    super(options, { ...RENEWAL_RULES, skip: FUNCTION }, "10mb");
    this.leaseOptions = { ...options, lease: options.lease ?? "30 seconds" };
    if (this.comparesBody) this.keepBodies();
    if (!this.database.spare) {
      throw new TypeError("the middleware sees only the commits of node-postgres and postgres.js. If your ORM runs on " +
        "node-postgres, as Kysely and Prisma's adapter-pg do, give the option pool a pg.Pool for the same database");
    }
  }

  /** False for most requests that pass untouched, at no cost. */
  mayCover(method: string, header: (name: string) => unknown): boolean {
    const { required, key } = this.options;
    return !SAFE_METHODS.includes(method) && Boolean(required || key || header(this.header) !== undefined);
  }

  /** Returns what to send in place of running the application, or how to run it, or nothing to let it pass untouched. */
  async admit(incoming: Incoming): Promise<Outcome | Passage | undefined> {
    const named: Partial<Name> = {};
    let outcome: Outcome;
    let problem: Problem | undefined;
    try {
      const admitted = await this.serve(incoming, named);
      if (!admitted || "run" in admitted) return admitted;
      outcome = admitted;
    } catch (error) {
      outcome = await this.refuse((problem = this.problemFor(error)));
    }
    this.report(incoming, named, outcome, problem);
    return outcome;
  }

  private async serve(incoming: Incoming, named: Partial<Name>): Promise<Outcome | Passage | undefined> {
    const { options } = this;
    if (options.skip && await this.ask(incoming, options.skip)) return undefined;
    const key = (named.key = await this.readKey(incoming, options.required === true));
    if (key === undefined) return undefined;
    // By now every ORM has loaded its driver.
    if (!this.hasServed) watchLoadedCopies();
    this.hasServed = true;

    const scope = idAsText(await this.ask(incoming, options.scope) ?? "undefined");
    checkText("scope", scope);
    const spentOutside = await currentContext()?.holder?.stepAside?.(incoming);
    if (spentOutside?.key === key && spentOutside.scope === scope) return undefined;
    if (namesNobody(scope)) return nobodysPassage();
    named.scope = scope;

    const body = this.comparesBody && await incoming.readBody(this.maxBody, true);
    const ofBody = body ? await storedRequest(incoming.method, incoming.target, incoming.header("content-type") ?? "", body) : undefined;
    return this.attempt(incoming, { key, scope }, ofBody, async (attempt) => {
      const held = await this.take(attempt);
      return held instanceof HeldLease ? new KeyedPassage(this, incoming, attempt, held, () => this.take(attempt)) : held;
    });
  }

  private async take(attempt: Attempt): Promise<HeldLease<unknown> | Outcome> {
    const { database, leaseOptions } = this;
    const { key, scope, request, requestBody } = attempt;
    const claim = { key, scope, request, requestBody, ttl: leaseOptions.ttl, wait: leaseOptions.wait, toSpend: true };
    const row = await claimed(begin(database, leaseOptions, claim, {}, () => fingerprint(request, requestBody)));
    if (row.outcome !== "replay") return new HeldLease(database, leaseOptions, { key, scope }, row);
    const replay = replayOf(row);
    await this.remember(attempt, replay);
    return replay;
  }
}
