// Holds back what a handler does to Node's response object, so that nothing is sent before the commit.
import type { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { TransactionMisuse } from "../errors.ts";
import { type Answer, answerOf, changedSince, type Header, isResponse, namesOf, override, valuesOf } from "./answer.ts";
import { type Outcome, thrown } from "./core.ts";
import { failure } from "./problem.ts";

/** The headers of Node's response, or of a framework's object around it. */
export interface HeaderStore {
  getHeaders(): Record<string, OutgoingHttpHeader | undefined>;
  setHeader(name: string, value: string | string[]): unknown;
  removeHeader(name: string): unknown;
}

type Listener = () => void;

/** Replaces members of an object, and returns the function that puts them back. */
export function patch(target: object, members: object): () => void {
  const originals = Object.keys(members).map((name) => [name, Reflect.get(target, name) as unknown] as const);
  Object.assign(target, members);
  return () => originals.forEach(([name, original]) => Reflect.set(target, name, original));
}

export class HeldResponse {
  private readonly headersBefore: Header[];
  private readonly statusBefore: number;
  private readonly listenersBefore: Set<unknown>;
  private readonly unpatch: () => void;
  private readonly chunks: Buffer[] = [];
  private started = false;
  private transferring = false;
  private sent?: Answer;
  private failed?: Error;
  private readonly waiters: (() => void)[] = [];
  private collected = false;
  isHolding = true;

  constructor(private readonly res: ServerResponse, private readonly store: HeaderStore = res) {
    this.headersBefore = headersOf(store);
    this.statusBefore = res.statusCode;
    res.on("pipe", this.noteTransfer).on("close", this.checkTransfer);
    this.listenersBefore = new Set([...res.rawListeners("finish"), ...res.rawListeners("close")]);
    this.unpatch = patch(res, {
      writeHead: (status: number, ...rest: unknown[]) => this.writeHead(status, rest.at(-1)),
      flushHeaders: () => {},
      write: (...args: unknown[]) => this.write(args),
      end: (...args: unknown[]) => this.end(args),
    });
  }

  get isSent(): boolean {
    return this.sent !== undefined;
  }

  /** The answer is the Response that the handler returned, or else the one that it sends. */
  async collect(returned: unknown): Promise<Answer> {
    if (this.failed) throw this.failed;
    if (isResponse(returned)) {
      if (this.started) throw new TransactionMisuse("the handler both sent a response and returned one");
      const answer = await answerOf(returned);
      this.collected = true;
      return { ...answer, headers: override(this.changedHeaders(), answer.headers) };
    }
    if (!this.sent && returned !== undefined && returned !== this.res) {
      throw new TransactionMisuse("the handler must return a Response, or send one");
    }
    // A callback, a file or a stream may still be on its way when the handler returns.
    if (!this.sent) await new Promise<void>((resolve) => this.waiters.push(resolve));
    this.collected = true;
    return this.failed ? Promise.reject(this.failed as Error) : this.sent!;
  }

  /** Takes an error that the handler reports without throwing. Returns false if the answer is decided already. */
  report(error: unknown): boolean {
    return this.fail(thrown(error));
  }

  fail(error: Error): boolean {
    this.failed ??= error;
    this.wake();
    return this.isHolding && !this.collected;
  }

  /** Tells that a file or a stream is being sent. Its sender stops without a word if the client has left. */
  readonly noteTransfer = (): void => {
    this.transferring = true;
    this.checkTransfer();
  };

  /** Leaves the response as it was before the handler ran. */
  restore(): void {
    this.isHolding = false;
    this.unpatch();
    this.res.off("pipe", this.noteTransfer).off("close", this.checkTransfer);
    this.res.statusCode = this.statusBefore;
    for (const name of namesOf(this.changedHeaders())) setValues(this.store, name, valuesOf(this.headersBefore, name));
  }

  private wake(): void {
    for (const waiter of this.waiters.splice(0)) waiter();
  }

  private readonly checkTransfer = (): void => {
    const left = this.res.destroyed || this.res.socket?.writable === false;
    if (left && this.transferring && !this.sent) this.fail(failure());
  };

  private changedHeaders(): Header[] {
    return changedSince(this.headersBefore, headersOf(this.store));
  }

  private writeHead(status: number, headers: unknown): ServerResponse {
    this.res.statusCode = status;
    const given = Array.isArray(headers)
      ? (headers.flat() as string[]).flatMap((name, i, all) => (i % 2 ? [] : [[name.toLowerCase(), all[i + 1]] as Header]))
      : headersOf({ getHeaders: () => (typeof headers === "object" ? { ...(headers as OutgoingHttpHeaders) } : {}) });
    for (const name of namesOf(given)) setValues(this.store, name, valuesOf(given, name));
    return this.res;
  }

  private write(args: unknown[]): boolean {
    const [chunk, encoding] = args;
    this.started = true;
    if (typeof chunk === "string") {
      this.chunks.push(Buffer.from(chunk, typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8"));
    } else if (chunk && typeof chunk !== "function") {
      this.chunks.push(Buffer.from(chunk as Uint8Array));
    }
    const callback = args.at(-1);
    if (typeof callback === "function") process.nextTick(callback);
    return true;
  }

  private end(args: unknown[]): ServerResponse {
    this.write(args);
    this.sent ??= { status: this.res.statusCode, headers: this.changedHeaders(), body: Buffer.concat(this.chunks) };
    this.wake();
    // A handler that awaits stream.pipeline waits for these events, and the commit waits for the handler.
    for (const event of ["finish", "close"]) {
      for (const listener of this.res.rawListeners(event) as Listener[]) {
        if (this.listenersBefore.has(listener)) continue;
        this.res.off(event, listener);
        process.nextTick(() => listener.call(this.res));
      }
    }
    return this.res;
  }
}

/** For code that still means to answer after the guard has: Node would throw, and end the process. */
export function mute(res: ServerResponse): void {
  for (const name of ["setHeader", "appendHeader", "removeHeader", "writeHead", "write", "end"] as const) {
    const original = Reflect.get(res, name) as (...args: unknown[]) => unknown;
    Reflect.set(res, name, (...args: unknown[]) => (res.headersSent ? res : original.apply(res, args)));
  }
}

/** Adds the answer's headers to those that middleware has set. */
export function setHeaders(store: HeaderStore, { headers, replayed }: Outcome): void {
  const all = headers.some(([name]) => name === "set-cookie") ? override(headersOf(store), headers) : headers;
  for (const name of namesOf(headers)) setValues(store, name, valuesOf(all, name));
  if (replayed) store.setHeader("Idempotent-Replayed", "true");
}

function headersOf(store: Pick<HeaderStore, "getHeaders">): Header[] {
  // This runs three times for each request, and flatMap and Object.entries are slow.
  const headers: Header[] = [];
  const given = store.getHeaders();
  for (const name of Object.keys(given)) {
    const values = given[name];
    if (values === undefined) continue;
    for (const value of Array.isArray(values) ? values : [values]) headers.push([name.toLowerCase(), String(value)]);
  }
  return headers;
}

function setValues(store: HeaderStore, name: string, values: string[]): void {
  if (values.length === 0) store.removeHeader(name);
  else store.setHeader(name, values.length === 1 ? values[0]! : values);
}
