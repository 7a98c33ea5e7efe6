// The guard of an HTTP route, apart from any framework. docs/http.md describes its behaviour.
// It reads the request and makes the refusals. A Runner claims the key and runs the handler.
import type { Database } from "../database/connection.ts";
import { toDatabase } from "../drivers/pg.ts";
import {
  DatabaseUnavailable, IdempotencyError, InProgress, KeyReused, LeaseLost, TransactionConflict,
} from "../errors.ts";
import { checkText, warn } from "../options.ts";
import { type Answer, problemAnswer, storable } from "./answer.ts";
import { BodyGone } from "./body.ts";
import { inTransaction } from "./in-transaction.ts";
import { parseKey } from "./key.ts";
import { failure, inProgress, isRefusal, Problem, refusal, withLink } from "./problem.ts";
import { redirectOf } from "./redirect.ts";
import { checkSettings, type GuardOptions, maxBodyOf, type OutcomeName } from "./settings.ts";
import { storedRequest } from "./stored-request.ts";

export type { GuardOptions };

/** What a handler is given in every framework. */
export interface GuardInput {
  scope: string;
  /** The body, decompressed. */
  body: Buffer;
  /** The parsed body, if it is JSON. */
  json: unknown;
  /** Parses a form or a multipart body. */
  formData: () => Promise<FormData>;
}

/** The arguments of idem_begin that identify a request. */
export interface Attempt {
  key: string;
  scope: string;
  request: string | null;
  requestBody: Buffer;
}

export interface Stored extends Answer {
  /** In milliseconds since 1970. */
  expiresAt: number;
}

/** Get one from redisCache: its members may change. Neither method may fail. */
export interface ReplayCache {
  get(attempt: Attempt): Promise<Stored | undefined>;
  set(attempt: Attempt, answer: Stored): Promise<void>;
}

/** One request, as a framework's adapter presents it. The subject is the handler's first argument. */
export interface Exchange<Subject> {
  method: string;
  /** The path and the query, as they were sent. */
  target: string;
  /** Takes a name in lower case. */
  header(name: string): string | undefined;
  readBody(limit: number, hasKey: boolean): Promise<Buffer>;
  /** The JSON body as the framework has validated it, if it does so. */
  validated?(): unknown;
  scope(): unknown;
  handle(subject: Subject, input: GuardInput): unknown;
  /** Makes the answer from what `handle` returned and what it did to the framework's objects. */
  collect(returned: unknown): Promise<Answer>;
}

/** A request's handler, as a Runner sees it. */
export interface Handling<Subject> {
  /** The method and the path, for messages. */
  route: string;
  method: string;
  target: string;
  contentType: string;
  input: GuardInput;
  /** Returns what the handler returns. It throws a Problem as it is, and anything else in a Thrown. */
  run: (subject: Subject) => Promise<unknown>;
  /** Waits for the response, if the handler has returned none. It throws as `run` does. */
  collect: (returned: unknown) => Promise<Answer>;
}

/** Only an answer that is stored has `expiresAt`. */
export type Outcome = Answer & { replayed?: boolean; expiresAt?: number };

/** Claims the key, and replays or runs the handler. There is no attempt for a request without a key. */
export type Runner<Subject> = (attempt: Attempt | undefined, handling: Handling<Subject>) => Promise<Outcome>;

/** Carries an exception of the user's code past the guard's own error handling. */
export class Thrown extends Error {}

export function thrown(cause: unknown): Error {
  return cause instanceof Problem || cause instanceof Thrown ? cause : new Thrown("", { cause });
}

type Options<Db> = GuardOptions<Db> & { scope: unknown };

export function ordinaryGuard<Db>(options: Options<Db>): Guard<Db> {
  return new Guard(options, (database) => inTransaction(database as Database<Db>, options));
}

export class Guard<Subject> {
  /** In lower case. */
  readonly header: string;
  readonly maxBody: number;
  private readonly runner: Runner<Subject>;
  private readonly leased: boolean;

  /** A leased route names the options that it adds. */
  constructor(
    private readonly options: Options<unknown>,
    makeRunner: (database: Database<unknown>) => Runner<Subject>,
    leaseOptions: readonly string[] = [],
  ) {
    checkSettings(options, leaseOptions);
    this.runner = makeRunner(toDatabase(options.database ?? options.pool));
    this.leased = leaseOptions.length > 0;
    this.header = (options.header ?? "Idempotency-Key").toLowerCase();
    this.maxBody = maxBodyOf(options);
  }

  /** Throws only what the user's code has thrown, for the framework to handle. */
  async answer(exchange: Exchange<Subject>): Promise<Outcome> {
    let key: string | undefined;
    let outcome: Outcome | undefined;
    let problem: Problem | undefined;
    try {
      key = this.readKey(exchange);
      return (outcome = await this.serve(exchange, key));
    } catch (error) {
      problem = this.problemFor(error);
      return (outcome = await this.refuse(problem));
    } finally {
      if (key !== undefined) this.report(exchange, outcome, problem);
    }
  }

  refuse(problem: Problem): Promise<Answer> {
    return problemAnswer(withLink(problem, this.options.documentationUrl), this.options.formatProblem);
  }

  private problemFor(error: unknown): Problem {
    if (error instanceof Thrown) {
      // The lease's methods throw our own errors through the handler.
      if (!this.leased || !(error.cause instanceof IdempotencyError)) throw error.cause;
      error = error.cause;
    }
    if (error instanceof Problem) return error;
    if (error instanceof LeaseLost || error instanceof InProgress) return inProgress();
    this.log(error);
    if (error instanceof DatabaseUnavailable) {
      return refusal("unavailable", "The database is unavailable. Retry the request with the same key.");
    }
    if (error instanceof TransactionConflict) {
      return refusal("conflict", "The request collided with another. Retry it with the same key.");
    }
    return failure();
  }

  readonly log = (error: unknown): void => (this.options.onError ?? console.error)(error);

  private report({ method, target }: Exchange<Subject>, outcome?: Outcome, problem?: Problem): void {
    const { onOutcome } = this.options;
    if (!onOutcome || isRefusal(problem, "body-invalid", "body-too-large", "body-unsupported")) return;
    const request = { method, path: pathOf(target), status: outcome?.status };
    // A hook that fails or is slow changes no answer.
    new Promise((resolve) => resolve(onOutcome(nameOf(outcome, problem), request))).catch(this.log);
  }

  private readKey(exchange: Exchange<Subject>): string | undefined {
    const { header = "Idempotency-Key", required } = this.options;
    const value = exchange.header(this.header);
    if (value !== undefined) return parseKey(value, header);
    if (required === false) return undefined;
    throw refusal("key-missing", `Send the header ${header}.`);
  }

  private async serve(exchange: Exchange<Subject>, key: string | undefined): Promise<Outcome> {
    const scope = await usersCode(() => exchange.scope());
    checkScope(scope);
    let body;
    try {
      body = await exchange.readBody(this.maxBody, key !== undefined);
    } catch (error) {
      if (key !== undefined || !(error instanceof BodyGone)) throw error;
      return this.runner(undefined, handlingOf(exchange, withoutBody(scope, error)));
    }
    const contentType = exchange.header("content-type") ?? "";
    const { json, request, requestBody, releasedRequestBody } =
      await storedRequest(exchange.method, exchange.target, contentType, body);
    const validated = json === undefined ? undefined : exchange.validated?.();
    const handling = handlingOf(exchange, {
      scope,
      body,
      json: validated === undefined ? json : validated,
      formData: () => parseForm(contentType, body),
    });
    if (key === undefined) return this.runner(undefined, handling);

    const attempt = { key, scope, request, requestBody };
    const { cache } = this.options;
    const cached = await cache?.get(attempt);
    if (cached) return { ...cached, replayed: true };

    const outcome = await this.runner(attempt, handling).catch((error) => {
      if (!(error instanceof KeyReused)) throw error;
      return this.replayReleased(attempt, releasedRequestBody, handling);
    });
    if (outcome.expiresAt !== undefined) await cache?.set(attempt, outcome as Stored);
    return outcome;
  }

  /** After a mismatch: version 0.1.0 stored a form or a multipart body as its plain bytes. */
  private async replayReleased(attempt: Attempt, requestBody: Buffer, handling: Handling<Subject>): Promise<Outcome> {
    const reused = refusal("key-reused", "This key was used for another request.");
    if (requestBody.equals(attempt.requestBody)) throw reused;
    // Always in a transaction, which leaves no lease behind if the key has just expired.
    const replay = inTransaction(toDatabase(this.options.database ?? this.options.pool), this.options);
    return replay({ ...attempt, requestBody }, { ...handling, run: () => Promise.reject(reused) }).catch((error) => {
      throw error instanceof KeyReused ? reused : error;
    });
  }
}

function handlingOf<Subject>(exchange: Exchange<Subject>, input: GuardInput): Handling<Subject> {
  return {
    route: `${exchange.method} ${pathOf(exchange.target)}`,
    method: exchange.method,
    target: exchange.target,
    contentType: exchange.header("content-type") ?? "",
    input,
    async run(subject) {
      try {
        return await exchange.handle(subject, input);
      } catch (cause) {
        const redirect = redirectOf(cause);
        if (redirect) return redirect;
        throw thrown(cause);
      }
    },
    collect: async (returned) => storable(await exchange.collect(returned)),
  };
}

async function usersCode(code: () => unknown): Promise<unknown> {
  try {
    return await code();
  } catch (cause) {
    throw thrown(cause);
  }
}

/** Users who all have the text of a missing value for their scope would get each other's responses. */
function checkScope(scope: unknown): asserts scope is string {
  checkText("scope", scope);
  const cure = "authenticate before the guard, and return the user's id";
  if (/^(?:undefined|null|NaN|\[object \w+\])$/.test(scope)) throw new TypeError(`the scope "${scope}" names no user: ${cure}`);
  const part = /(?:^|[:/|_-])(undefined|\[object \w+\])(?:$|[:/|_-])/.exec(scope)?.[1];
  if (part) warn(`a scope has the part "${part.replace(/ \w+/, " Object")}", so several users may share it: ${cure}`);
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

function nameOf(outcome?: Outcome, problem?: Problem): OutcomeName {
  if (outcome?.replayed) return "replay";
  if (outcome?.expiresAt !== undefined) return "new";
  if (isRefusal(problem, "in-progress")) return "in_progress";
  return isRefusal(problem, "key-reused") ? "reused" : "rolled_back";
}

function pathOf(target: string): string {
  return target.split("?", 1)[0]!;
}

export async function parseForm(contentType: string, body: Buffer): Promise<FormData> {
  try {
    return await new Response(body, { headers: { "Content-Type": contentType } }).formData();
  } catch {
    throw refusal("body-invalid", "The body is not a valid form.");
  }
}
