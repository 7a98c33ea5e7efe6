// NestJS, on Express or Fastify. The guard is an interceptor. It holds the response back while the
// controller's result passes the outer interceptors and Nest writes it, and so stores what is really sent.
import type { IncomingMessage, ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import {
  type CallHandler, ConfigurableModuleBuilder, type ConfigurableModuleCls, createParamDecorator, type ExecutionContext,
  HttpException, Inject, Injectable, Module, type NestInterceptor, Optional, UseInterceptors,
} from "@nestjs/common";
import { ROUTE_ARGS_METADATA } from "@nestjs/common/constants.js";
import { RouteParamtypes } from "@nestjs/common/enums/route-paramtypes.enum.js";
import type express from "express";
import type { FastifyReply } from "fastify";
import { lastValueFrom, Observable, type Subscriber } from "rxjs";
import { TransactionMisuse } from "../errors.ts";
import type { Answer } from "../http/answer.ts";
import { type Guard, type GuardOptions, ordinaryGuard, type Outcome, thrown } from "../http/core.ts";
import { HeldExpressResponse, sendOnExpress } from "../http/express-response.ts";
import { HeldReply, sendOnFastify } from "../http/fastify-reply.ts";
import { type HeldResponse, mute, patch } from "../http/held-response.ts";
import { keepFor } from "../http/kept-body.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
import { nodeBody } from "../http/node-body.ts";
import { failure } from "../http/problem.ts";

export type { RouteLease };
export { keepBody } from "../http/kept-body.ts";
export { Problem } from "../http/problem.ts";

export type Options = GuardOptions<unknown> & Partial<LeaseSettings> & {
  /** Names the authenticated user. Nest's guards have run by then. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- as in Nest's own getRequest()
  scope: (req: any, context: ExecutionContext) => string | Promise<string>;
};

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<Partial<Options>>()
  .setClassMethodName("forRoot")
  .setExtras({}, (definition) => ({ ...definition, global: true, exports: [MODULE_OPTIONS_TOKEN] }))
  .build() as { ConfigurableModuleClass: ConfigurableModuleCls<Partial<Options>, "forRoot">; MODULE_OPTIONS_TOKEN: string | symbol };

/**
 * Gives every `@Idempotent()` its default options.
 *
 * @example
 * imports: [IdempotencyModule.forRoot({ pool, scope: (req) => String(req.user.id) })]
 *
 * @example
 * IdempotencyModule.forRootAsync({ inject: [POOL], useFactory: (pool) => ({ pool, scope: (req) => String(req.user.id) }) })
 */
export class IdempotencyModule extends ConfigurableModuleClass {}
Module({})(IdempotencyModule);

/**
 * Makes a controller's method safe to retry. Its services must query through the joining pool.
 *
 * @example
 * @Post()
 * @Idempotent({ pool, scope: (req) => String(req.user.id) })
 * create(@Body() order: CreateOrder) {
 *   return this.orders.create(order);
 * }
 */
export function Idempotent(given: Partial<Options> = {}): MethodDecorator {
  return (target, name, descriptor) => {
    if (!descriptor) throw new TypeError("@Idempotent() belongs on a controller's method");

    class Interceptor implements NestInterceptor {
      private readonly options: Options;
      private readonly core: Guard<unknown>;
      private readonly takesNext = takesNext(target, name);

      constructor(defaults?: Partial<Options>) {
        const source = given.pool ?? given.database ? { pool: undefined, database: undefined } : {};
        this.options = { ...defaults, ...source, ...given } as Options;
        const { lease } = this.options;
        this.core = lease === undefined ? ordinaryGuard(this.options) : leasedGuard({ ...this.options, lease });
        keepFor(this.core);
      }

      intercept(context: ExecutionContext, controller: CallHandler): Observable<unknown> {
        if (context.getType() !== "http") throw new TypeError("@Idempotent() guards only HTTP routes: use once() here");
        return new Observable((outer) => {
          new NestRequest(this.core, context, outer, this.takesNext).serve(this.options, controller).catch(this.core.log);
        });
      }
    }
    Optional()(Interceptor, undefined, 0);
    Inject(MODULE_OPTIONS_TOKEN)(Interceptor, undefined, 0);
    Injectable()(Interceptor);
    // Each method has a class of its own, and Nest's messages show its name.
    Object.defineProperty(Interceptor, "name", { value: `Idempotent(${target.constructor.name}.${String(name)})` });
    UseInterceptors(Interceptor)(target, name, descriptor);
  };
}

const leases = new WeakMap<object, unknown>();

/**
 * Gives a method with the option `lease` its lease, for a route that calls an outside service.
 *
 * @example
 * @Idempotent({ lease: "30 seconds" })
 * async create(@Body() order: CreateOrder, @CurrentLease() lease: RouteLease<unknown>) {
 *   const charge = await lease.step("charge", (idempotencyKey) => this.provider.charge(order, { idempotencyKey }));
 *   return lease.finish(() => this.orders.create(order, charge));
 * }
 */
export const CurrentLease: () => ParameterDecorator = createParamDecorator((_data: unknown, context: ExecutionContext) => {
  const lease = leases.get(context.switchToHttp().getRequest());
  if (!lease) throw new TypeError("@CurrentLease() needs @Idempotent() with the option lease");
  return lease;
});

/** What a method passes to its `@Next()` goes past every interceptor, and shows only in the response. */
function takesNext(controller: object, method: string | symbol): boolean {
  if (typeof ROUTE_ARGS_METADATA !== "string" || RouteParamtypes.NEXT === undefined) {
    throw new TypeError("this version of NestJS does not show a method's parameters, so @Idempotent() cannot work");
  }
  const metadata = (Reflect as unknown as { getMetadata(...args: unknown[]): object | undefined })
    .getMetadata(ROUTE_ARGS_METADATA, controller.constructor, method);
  return Object.keys(metadata ?? {}).some((key) => key.startsWith(`${RouteParamtypes.NEXT}:`));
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

interface NestsRequest {
  method: string;
  originalUrl: string;
  headers: IncomingMessage["headers"];
  body?: unknown;
  raw?: IncomingMessage;
}

class NestRequest {
  private readonly req: NestsRequest;
  private readonly res: express.Response | FastifyReply;
  private readonly raw: ServerResponse;
  private held?: HeldResponse;

  constructor(
    private readonly core: Guard<unknown>,
    private readonly context: ExecutionContext,
    private readonly outer: Subscriber<unknown>,
    private readonly takesNext: boolean,
  ) {
    this.req = context.switchToHttp().getRequest();
    this.res = context.switchToHttp().getResponse();
    this.raw = "raw" in this.res ? this.res.raw : this.res;
  }

  async serve(options: Options, controller: CallHandler): Promise<void> {
    const { req } = this;
    const stream = req.raw ?? (req as express.Request);
    let outcome: Outcome;
    try {
      outcome = await this.core.answer({
        method: req.method,
        target: req.originalUrl,
        header: (name) => req.headers[name]?.toString(),
        readBody: (limit, hasKey) => nodeBody(stream, req.body, limit, hasKey),
        scope: () => options.scope(req, this.context),
        handle: (subject) => {
          if (options.lease !== undefined) leases.set(req, subject);
          return this.handle(controller);
        },
        collect: (returned) => this.collect(returned),
      }).finally(() => {
        this.held?.restore();
        stream.resume();
      });
    } catch (error) {
      if (!(error instanceof Answered)) return this.fail(error);
      outcome = error.answer;
    }
    await this.send(outcome);
  }

  private async handle(controller: CallHandler): Promise<unknown> {
    const { res } = this;
    if (this.outer.closed) throw failure();
    const held = "raw" in res ? new HeldReply(res) : new HeldExpressResponse(this.req as express.Request, res, this.core.log);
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

  private async send(outcome: Outcome): Promise<void> {
    const { res, outer } = this;
    // An outer interceptor has answered while we waited for the key.
    if (outer.closed && !this.held) return;
    const done = finished(this.raw).catch(() => {});
    // Nest waits for a result even after a replay or a refusal, and what it then writes must go nowhere.
    if ("raw" in res) {
      patch(sendOnFastify(res, outcome), { send: () => res });
    } else {
      sendOnExpress(res, outcome);
      mute(res);
    }
    await done;
    outer.next(undefined);
    outer.complete();
  }
}
