// Holds back what a handler does to Node's response object, so that nothing is sent before the commit.
import type { ServerResponse } from "node:http";
import type { Readable } from "node:stream";
import { TransactionMisuse } from "../errors.ts";
import { type Answer, answerOf, changedSince, Collector, type Header, isResponse, namesOf, override, valuesOf } from "./answer.ts";
import { thrown } from "./exchange.ts";
import { bytesOf, givenHeaders, type HeaderStore, headersOf, patch, pretend, setValues } from "./node-response.ts";
import { failure } from "./problem.ts";

type Listener = (() => void) & { listener?: Listener };

/** The names of the listeners with which Node's own pipe and pipeline wait for a stream's end. */
const OF_A_PIPELINE = /^on(?:finish|close)$/;

export class HeldResponse {
  private readonly headersBefore: Header[];
  private readonly statusBefore: number;
  private readonly listenersBefore: Set<unknown>;
  protected readonly undo: (() => void)[] = [];
  private readonly body: Collector;
  private readonly sources = new Set<Readable>();
  private hasHead = false;
  private started = false;
  private transferring = false;
  private sent?: Answer;
  private failed?: Error;
  private readonly waiters: (() => void)[] = [];
  private collected = false;
  isHolding = true;

  constructor(private readonly res: ServerResponse, protected readonly limit: number, private readonly store: HeaderStore = res) {
    this.body = new Collector(limit);
    this.headersBefore = headersOf(store);
    this.statusBefore = res.statusCode;
    res.on("pipe", this.noteTransfer).on("close", this.checkTransfer);
    this.listenersBefore = new Set([...res.rawListeners("finish"), ...res.rawListeners("close")]);
    this.undo.push(patch(res, {
      writeHead: (status: number, ...rest: unknown[]) => this.writeHead(status, rest.at(-1)),
      flushHeaders: () => this.ensureHead(),
      write: (...args: unknown[]) => this.write(args),
      end: (...args: unknown[]) => this.end(args),
    }));
  }

  get isSent(): boolean {
    return this.sent !== undefined;
  }

  /** The answer is the Response that the handler returned, or else the one that it sends. */
  async collect(returned: unknown): Promise<Answer> {
    if (this.failed) throw this.failed;
    if (isResponse(returned)) {
      if (this.started) throw new TransactionMisuse("the handler both sent a response and returned one");
      const answer = await answerOf(returned, this.limit);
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
  readonly noteTransfer = (source?: Readable): void => {
    if (source) this.sources.add(source);
    this.transferring = true;
    this.checkTransfer();
  };

  /** Leaves the response as it was before the handler ran. */
  restore(): void {
    this.isHolding = false;
    for (const undo of this.undo.splice(0)) undo();
    if (!this.sent) this.cancelSources();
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
    this.hasHead = true;
    this.undo.push(pretend(this.res, { headersSent: true }));
    const given = givenHeaders(headers);
    for (const name of namesOf(given)) setValues(this.store, name, valuesOf(given, name));
    return this.res;
  }

  /** Through the response's own method, which a listener of on-headers has wrapped. */
  private ensureHead(): void {
    if (!this.hasHead) this.res.writeHead(this.res.statusCode);
  }

  private write(args: unknown[]): boolean {
    this.started = true;
    this.ensureHead();
    this.body.add(bytesOf(args));
    if (this.body.overflow) {
      this.fail(this.body.overflow);
      this.endPipelines();
      process.nextTick(() => this.cancelSources(this.body.overflow));
      return false;
    }
    const callback = args.at(-1);
    if (typeof callback === "function") process.nextTick(callback);
    return true;
  }

  protected end(args: unknown[]): ServerResponse {
    this.write(args);
    this.sent ??= { status: this.res.statusCode, headers: this.changedHeaders(), body: this.body.bytes() };
    this.undo.push(pretend(this.res, { writableEnded: true }));
    this.wake();
    this.endPipelines();
    return this.res;
  }

  private cancelSources(error?: Error): void {
    for (const source of this.sources) source.on("error", () => {}).unpipe?.(this.res).destroy(error);
  }

  /** A handler that awaits stream.pipeline waits for these events, and the commit waits for the handler. */
  private endPipelines(): void {
    for (const event of ["finish", "close"]) {
      for (const listener of this.res.rawListeners(event) as Listener[]) {
        if (this.listenersBefore.has(listener) || !OF_A_PIPELINE.test((listener.listener ?? listener).name)) continue;
        this.res.off(event, listener);
        process.nextTick(() => listener.call(this.res));
      }
    }
  }
}
