// A leased route of NestJS. It holds the response back while the controller's result passes the outer
// interceptors and Nest writes it, and so stores what is really sent.
import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { type CallHandler, type ExecutionContext, HttpException } from "@nestjs/common";
import { ROUTE_ARGS_METADATA } from "@nestjs/common/constants.js";
import { RouteParamtypes } from "@nestjs/common/enums/route-paramtypes.enum.js";
import type express from "express";
import type { FastifyReply } from "fastify";
import { lastValueFrom, type Subscriber } from "rxjs";
import { TransactionMisuse } from "../errors.ts";
import type { Answer } from "./answer.ts";
import { type Outcome, thrown } from "./exchange.ts";
import { HeldExpressResponse } from "./express-response.ts";
import { HeldReply, sendOnFastify, sendPastHooks } from "./fastify-reply.ts";
import type { Guard } from "./guard.ts";
import type { HeldResponse } from "./held-response.ts";
import { type FrameworksRequest, incomingOf, streamOf } from "./node-middleware.ts";
import { mute, patch, sendOnNode } from "./node-response.ts";
import { failure } from "./problem.ts";

/** Nest has loaded reflect-metadata. */
export const metadata = Reflect as unknown as {
  getMetadata(key: string, ...owner: unknown[]): unknown;
  defineMetadata(key: string, value: unknown, owner: object): void;
};

/** By the request. */
export const leases = new WeakMap<object, unknown>();

export function objectsOf(context: ExecutionContext): { req: FrameworksRequest; res: express.Response | FastifyReply; raw: ServerResponse } {
  const res = context.switchToHttp().getResponse<express.Response | FastifyReply>();
  return { req: context.switchToHttp().getRequest(), res, raw: "raw" in res ? res.raw : res };
}

/** Nest waits for a result even after a replay or a refusal, and what it then writes must go nowhere. */
export async function sendOnNest(context: ExecutionContext, outer: Subscriber<unknown>, outcome: Outcome, ofMiddleware = false): Promise<void> {
  const { req, res, raw } = objectsOf(context);
  streamOf(req).resume();
  const done = finished(raw).catch(() => {});
  if ("raw" in res) {
    patch((ofMiddleware ? sendPastHooks : sendOnFastify)(res, outcome), { send: () => res });
  } else {
    sendOnNode(res, outcome);
    mute(res);
  }
  await done;
  outer.next(undefined);
  outer.complete();
}

/** What a method passes to its `@Next()` goes past every interceptor, and shows only in the response. */
export function takesNext(controller: object, method: string | symbol): boolean {
  if (typeof ROUTE_ARGS_METADATA !== "string" || RouteParamtypes.NEXT === undefined) {
    throw new TypeError("this version of NestJS does not show a method's parameters, so @Idempotent() cannot work");
  }
  const parameters = metadata.getMetadata(ROUTE_ARGS_METADATA, controller.constructor, method);
  return Object.keys(parameters ?? {}).some((key) => key.startsWith(`${RouteParamtypes.NEXT}:`));
}

/** An error that Nest has already made into a response. The work rolls back, and the response is sent. */
class Answered extends Error {
  constructor(readonly answer: Answer) {
    super();
  }
}

/** An HttpException with a status below 400, which is a way to redirect. */
class Signal {
  constructor(readonly exception: HttpException) {}
}

export class NestRequest {
  private readonly req: FrameworksRequest;
  private readonly res: express.Response | FastifyReply;
  private held?: HeldResponse;

  constructor(
    private readonly core: Guard<unknown>,
    private readonly context: ExecutionContext,
    private readonly outer: Subscriber<unknown>,
    private readonly takesNext: boolean,
  ) {
    ({ req: this.req, res: this.res } = objectsOf(context));
  }

  async serve(controller: CallHandler): Promise<void> {
    const { req } = this;
    let outcome: Outcome;
    try {
      outcome = await this.core.answer({
        ...incomingOf(req, this.context),
        handle: (subject) => {
          leases.set(req, subject);
          return this.handle(controller);
        },
        collect: (returned) => this.collect(returned),
      }).finally(() => {
        this.held?.restore();
        streamOf(req).resume();
      });
    } catch (error) {
      if (!(error instanceof Answered)) return this.fail(error);
      outcome = error.answer;
    }
    // An outer interceptor may have answered while we waited for the key.
    if (!this.outer.closed || this.held) await sendOnNest(this.context, this.outer, outcome);
  }

  private async handle(controller: CallHandler): Promise<unknown> {
    const { res, core: { responseLimit, log } } = this;
    if (this.outer.closed) throw failure();
    const held = "raw" in res ? new HeldReply(res, responseLimit) : new HeldExpressResponse(this.req as express.Request, res, responseLimit, log);
    this.held = held;
    try {
      return await lastValueFrom(controller.handle(), { defaultValue: undefined });
    } catch (error) {
      if (error instanceof HttpException && error.getStatus() < 400) return new Signal(error);
      throw error;
    }
  }

  private async collect(returned: unknown): Promise<Answer> {
    const { outer, held } = this;
    // An outer interceptor may have stopped waiting, as one with a time limit does.
    const abandoned = outer.closed;
    const declined = !this.takesNext && this.res.statusCode >= 400;
    if (returned instanceof Signal) outer.error(returned.exception);
    outer.next(returned);
    outer.complete();
    // If the client has left, Nest may send nothing.
    setImmediate(() => held!.isHolding && held!.noteTransfer());
    const answer = await held!.collect(undefined);
    if (answer.status >= 400 && (abandoned || !declined)) throw thrown(new Answered(answer));
    if (abandoned) throw new TransactionMisuse("the response was made without the controller's result, so its work is undone");
    return answer;
  }

  private fail(error: unknown): void {
    if (!this.outer.closed) this.outer.error(error);
    else if (!this.held) this.core.log(error);
    else if ("raw" in this.res) this.res.send(error instanceof Error ? error : new Error("the controller failed", { cause: error }));
    else this.context.switchToHttp().getNext<express.NextFunction>()(error);
  }
}
