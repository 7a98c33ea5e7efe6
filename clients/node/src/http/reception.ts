// What the middleware and a route's guard share: they read the key, tell which request it is for,
// make the refusals, and report what became of it. docs/http.md describes the behaviour.
import bytes from "bytes";
import type { Database } from "../database/connection.ts";
import type { Name } from "../database/statements.ts";
import { installationIn } from "../database/transaction.ts";
import { toDatabase } from "../drivers/pg.ts";
import { DatabaseUnavailable, InProgress, KeyReused, LeaseLost, TransactionConflict } from "../errors.ts";
import { wholeJson } from "../lease/json.ts";
import { checkOptions, type Rules } from "../options.ts";
import { type Answer, problemAnswer } from "./answer.ts";
import { type Attempt, type Handling, type Incoming, type Outcome, type Question, type Stored, Thrown, thrown } from "./exchange.ts";
import { inTransaction } from "./in-transaction.ts";
import { keepFor } from "./kept-body.ts";
import { givenKey, parseKey } from "./key.ts";
import { failure, inProgress, isRefusal, Problem, refusal, withLink } from "./problem.ts";
import { HTTP_RULES, type OutcomeName, type SharedOptions } from "./settings.ts";
import { type StoredRequest, storedRequest } from "./stored-request.ts";

export class Reception {
  /** In lower case. */
  readonly header: string;
  readonly maxBody: number;
  readonly database: Database<unknown>;
  readonly comparesBody: boolean;

  constructor(readonly options: SharedOptions<unknown, never[]>, moreRules: Rules, maxBody: string) {
    checkOptions(options, { ...HTTP_RULES, ...moreRules });
    if (options.key && options.ttl === undefined) {
      throw new TypeError('the option key needs a ttl that outlasts the sender\'s retries, such as "30 days"');
    }
    this.database = toDatabase(options.database ?? options.pool);
    this.header = (options.header ?? "Idempotency-Key").toLowerCase();
    this.comparesBody = !options.key && !options.request;
    this.maxBody = bytes.parse(options.maxBody ?? maxBody)!;
  }

  get responseLimit(): number {
    return installationIn(this.database)?.responseLimit ?? Infinity;
  }

  readonly log = (error: unknown): void => (this.options.onError ?? console.error)(error);

  refuse(problem: Problem): Promise<Answer> {
    return problemAnswer(withLink(problem, this.options.documentationUrl), this.options.formatProblem);
  }

  async remember(attempt: Attempt, outcome: Partial<Outcome> | undefined): Promise<void> {
    if (outcome?.expiresAt !== undefined) await this.options.cache?.set(attempt, outcome as Stored);
  }

  report({ method, target }: Incoming, { key, scope }: Partial<Name>, outcome?: Partial<Outcome>, problem?: Problem): void {
    const { onOutcome } = this.options;
    if (!onOutcome || key === undefined || isRefusal(problem, "body-invalid", "body-too-large", "body-unsupported")) return;
    const request = { key, scope, method, path: target.split("?", 1)[0]!, status: outcome?.status };
    // A hook that fails or is slow changes no answer.
    new Promise((resolve) => resolve(onOutcome(nameOf(outcome, problem), request))).catch(this.log);
  }

  /** With the option key, any request that has a body may have a key. */
  protected keepBodies(): void {
    keepFor(this.options.key ? "content-type" : this.header, this.maxBody);
  }

  protected async ask(incoming: Incoming, option: Question, mayReadBody = false): Promise<unknown> {
    try {
      return await incoming.ask(option, mayReadBody);
    } catch (cause) {
      throw thrown(cause);
    }
  }

  protected async readKey(incoming: Incoming, required: boolean): Promise<string | undefined> {
    const { header = "Idempotency-Key", key: find } = this.options;
    const key = find ? givenKey(await this.ask(incoming, find, true)) : parseKey(incoming.header(this.header), header);
    if (key !== undefined || !required) return key;
    throw refusal("key-missing", find ? "The request has no key." : `Send the header ${header}.`);
  }

  /** Answers from the cache if it can, and otherwise through `claim`. `ofBody` is given if the body is compared. */
  protected async attempt<T>(
    incoming: Incoming, { key, scope }: Name, ofBody: StoredRequest | undefined, claim: (attempt: Attempt) => Promise<T>,
  ): Promise<T | Outcome> {
    const { request, requestBody, releasedRequestBody } = ofBody ?? await this.inPlaceOfBody(incoming);
    const attempt = { key, scope, request, requestBody };
    const cached = await this.options.cache?.get(attempt);
    if (cached) return { ...cached, replayed: true };
    return claim(attempt).catch((error) => {
      if (!(error instanceof KeyReused) || releasedRequestBody.equals(requestBody)) throw error;
      // Version 0.1.0 stored a form as its plain bytes. A transaction leaves no lease behind if the key has just expired.
      const refusing = { run: () => Promise.reject(error) } as unknown as Handling<unknown>;
      return inTransaction(this.database, this.options)({ ...attempt, requestBody: releasedRequestBody }, refusing);
    }).catch((error) => {
      throw error instanceof KeyReused ? refusal("key-reused", "This key was used for another request.") : error;
    });
  }

  /** Throws what the user's code has thrown, for the framework to handle. */
  protected problemFor(error: unknown): Problem {
    if (error instanceof Thrown) throw error.cause;
    if (error instanceof Problem) return error;
    if (error instanceof LeaseLost || error instanceof InProgress) return inProgress();
    this.log(error);
    if (error instanceof DatabaseUnavailable) return refusal("unavailable", "The database is unavailable. Retry the request with the same key.");
    if (error instanceof TransactionConflict) return refusal("conflict", "The request collided with another. Retry it with the same key.");
    return failure();
  }

  /** With the option `request` it is as if the body were that JSON, and with only `key` as if it were empty. */
  private async inPlaceOfBody(incoming: Incoming): Promise<StoredRequest> {
    const { request } = this.options;
    const json = request ? (wholeJson("the option request's value", await this.ask(incoming, request, true)) ?? "null") : "";
    return storedRequest(incoming.method, incoming.target, "application/json", Buffer.from(json));
  }
}

/** Users whose scopes have the text of a missing value would get each other's responses. */
export function namesNobody(scope: string): boolean {
  return /(?:^|[:/|_-])(?:undefined|\[object \w+\])(?:$|[:/|_-])|(?:^|[:/|])(?:null|NaN)(?:$|[:/|])/.test(scope);
}

function nameOf(outcome?: Partial<Outcome>, problem?: Problem): OutcomeName {
  if (outcome?.replayed) return "replay";
  if (outcome?.expiresAt !== undefined) return "new";
  if (isRefusal(problem, "in-progress")) return "in_progress";
  if (isRefusal(problem, "interrupted")) return "interrupted";
  return isRefusal(problem, "key-reused") ? "reused" : "rolled_back";
}
