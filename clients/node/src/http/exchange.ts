// What passes between a framework's adapter and the parts of this folder.
import type { RequestLine } from "../database/context.ts";
import type { Answer } from "./answer.ts";
import { Problem } from "./problem.ts";

/** What a route's handler is given in every framework. */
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

/** Only an answer that is stored has `expiresAt`. */
export type Outcome = Answer & { replayed?: boolean; expiresAt?: number };

/** Get one from redisCache: its members may change. Neither method may fail. */
export interface ReplayCache {
  get(attempt: Attempt): Promise<Stored | undefined>;
  set(attempt: Attempt, answer: Stored): Promise<void>;
}

export type Question = (...args: never[]) => unknown;

/** One request, as a framework's adapter presents it. */
export interface Incoming extends RequestLine {
  /** Takes a name in lower case. */
  header(name: string): string | undefined;
  /** Leaves the body for the application to read again. */
  readBody(limit: number, isCompared: boolean): Promise<Buffer>;
  /** Calls an option such as `scope` with the framework's own objects. */
  ask(option: Question, mayReadBody: boolean): unknown;
}

/** A request for a route's guard. The subject is the handler's first argument. */
export interface Exchange<Subject> extends Incoming {
  /** The JSON body as the framework has validated it, if it does so. */
  validated?(): unknown;
  handle(subject: Subject, input: GuardInput): unknown;
  /** Makes the answer from what `handle` returned and what it did to the framework's objects. */
  collect(returned: unknown): Promise<Answer>;
}

/** A request's handler, as a Runner sees it. */
export interface Handling<Subject> extends RequestLine {
  contentType: string;
  input: GuardInput;
  /** Returns what the handler returns. It throws a Problem as it is, and anything else in a Thrown. */
  run: (subject: Subject) => Promise<unknown>;
  /** Waits for the response, if the handler has returned none. It throws as `run` does. */
  collect: (returned: unknown) => Promise<Answer>;
}

/** Claims the key, and replays or runs the handler. There is no attempt for a request without a key. */
export type Runner<Subject> = (attempt: Attempt | undefined, handling: Handling<Subject>) => Promise<Outcome>;

/** Carries an exception of the user's code past the guard's own error handling. */
export class Thrown extends Error {}

export function thrown(cause: unknown): Error {
  return cause instanceof Problem || cause instanceof Thrown ? cause : new Thrown("", { cause });
}
