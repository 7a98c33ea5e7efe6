// The guard of one route, apart from any framework. A Runner claims the key and runs the handler.
import type { Database } from "../database/connection.ts";
import { currentContext } from "../database/context.ts";
import { TRANSACTION_RULES } from "../database/settings.ts";
import type { Name } from "../database/statements.ts";
import { IdempotencyError } from "../errors.ts";
import { checkText, type Rules } from "../options.ts";
import { storable } from "./answer.ts";
import { BodyGone } from "./body.ts";
import { type Exchange, type GuardInput, type Handling, type Outcome, type Runner, Thrown, thrown } from "./exchange.ts";
import { inTransaction } from "./in-transaction.ts";
import type { Problem } from "./problem.ts";
import { namesNobody, Reception } from "./reception.ts";
import { orRedirect } from "./redirect.ts";
import type { GuardOptions } from "./settings.ts";
import { parseForm, type StoredRequest, storedRequest } from "./stored-request.ts";

export function ordinaryGuard<Db>(options: GuardOptions<Db, never[]>): Guard<Db> {
  return new Guard(options, (database) => inTransaction(database as Database<Db>, options));
}

export class Guard<Subject> extends Reception {
  private readonly runner: Runner<Subject>;

  /** A leased route has the rules of the options that it adds. */
  constructor(options: GuardOptions<unknown, never[]>, makeRunner: (database: Database<unknown>) => Runner<Subject>, private readonly leased?: Rules) {
    super(options, { ...TRANSACTION_RULES, ...leased }, "100kb");
    this.runner = makeRunner(this.database);
    this.keepBodies();
  }

  /** Throws only what the user's code has thrown, for the framework to handle. */
  async answer(exchange: Exchange<Subject>): Promise<Outcome> {
    const named: Partial<Name> = {};
    let outcome: Outcome | undefined;
    let problem: Problem | undefined;
    try {
      return (outcome = await this.serve(exchange, named));
    } catch (error) {
      // The lease's methods throw our own errors through the handler.
      const ours = this.leased && error instanceof Thrown && error.cause instanceof IdempotencyError;
      problem = this.problemFor(ours ? error.cause : error);
      return (outcome = await this.refuse(problem));
    } finally {
      this.report(exchange, named, outcome, problem);
    }
  }

  private async serve(exchange: Exchange<Subject>, named: Partial<Name>): Promise<Outcome> {
    const spentOutside = await currentContext()?.holder?.stepAside?.(exchange);
    const key = (named.key = await this.readKey(exchange, this.options.required !== false));
    const scope = await this.ask(exchange, this.options.scope);
    checkText("scope", scope);
    if (namesNobody(scope)) {
      throw new TypeError(`the scope "${scope}" names no user: authenticate before the guard, and return the user's id`);
    }
    named.scope = scope;

    const [input, ofBody] = await this.readInput(exchange, scope, key !== undefined && this.comparesBody);
    const handling = handlingOf(exchange, input);
    // The middleware will store the response under a key that it has spent.
    if (key === undefined || (spentOutside?.key === key && spentOutside.scope === scope)) return this.runner(undefined, handling);
    return this.attempt(exchange, { key, scope }, this.comparesBody ? ofBody : undefined, async (attempt) => {
      const outcome = await this.runner(attempt, handling);
      await this.remember(attempt, outcome);
      return outcome;
    });
  }

  private async readInput(exchange: Exchange<Subject>, scope: string, isCompared: boolean): Promise<[GuardInput, StoredRequest?]> {
    let body;
    try {
      body = await exchange.readBody(this.maxBody, isCompared);
    } catch (error) {
      if (isCompared || !(error instanceof BodyGone)) throw error;
      return [withoutBody(scope, error)];
    }
    const contentType = exchange.header("content-type") ?? "";
    const stored = await storedRequest(exchange.method, exchange.target, contentType, body);
    const validated = stored.json === undefined ? undefined : exchange.validated?.();
    return [{ scope, body, json: validated === undefined ? stored.json : validated, formData: () => parseForm(contentType, body) }, stored];
  }
}

function handlingOf<Subject>(exchange: Exchange<Subject>, input: GuardInput): Handling<Subject> {
  return {
    method: exchange.method,
    target: exchange.target,
    contentType: exchange.header("content-type") ?? "",
    input,
    run: (subject) => orRedirect(() => exchange.handle(subject, input), thrown),
    collect: async (returned) => storable(await exchange.collect(returned)),
  };
}

/** A handler that takes the body from its framework does not miss it here. */
function withoutBody(scope: string, error: BodyGone): GuardInput {
  return {
    scope,
    get body(): never {
      throw error;
    },
    get json(): undefined {
      if (error.wasJson) throw error;
      return undefined;
    },
    formData: () => Promise.reject(error),
  };
}
