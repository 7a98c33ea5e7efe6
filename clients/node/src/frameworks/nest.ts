// NestJS, on Express or Fastify. The middleware is an interceptor, so that Nest's guards have run before it.
import type { IncomingMessage } from "node:http";
import {
  type CallHandler, ConfigurableModuleBuilder, type ConfigurableModuleCls, createParamDecorator, type ExecutionContext,
  Inject, Injectable, Module, type NestInterceptor, Optional, RequestMethod, UseInterceptors,
} from "@nestjs/common";
import { INTERCEPTORS_METADATA, METHOD_METADATA } from "@nestjs/common/constants.js";
import { APP_INTERCEPTOR, HttpAdapterHost, MetadataScanner, ModulesContainer } from "@nestjs/core";
import { Observable, type Subscriber } from "rxjs";
import { type Context, currentContext, inContext } from "../database/context.ts";
import type { TransactionSettings } from "../database/settings.ts";
import { headerStore } from "../http/fastify-reply.ts";
import { keepBody as keepBytes } from "../http/kept-body.ts";
import { leasedGuard, type LeaseSettings, type RouteLease } from "../http/leased.ts";
import { Middleware, SAFE_METHODS } from "../http/middleware.ts";
import { leases, metadata, NestRequest, objectsOf, sendOnNest, takesNext } from "../http/nest-lease.ts";
import { incomingOf, pass, streamOf } from "../http/node-middleware.ts";
import type { GuardOptions, MiddlewareOptions } from "../http/settings.ts";

export type { RouteLease };
export { Problem } from "../http/problem.ts";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- as in Nest's own getRequest()
export type Options = MiddlewareOptions<[req: any, context: ExecutionContext]> & Partial<LeaseSettings> & TransactionSettings;

export type ModuleOptions = Partial<Options> & {
  /** Whether to cover every route, and not only those with `@Idempotent()`. */
  global?: boolean;
};

/** Marks a method or a controller that has `@Idempotent()`. */
const OWN = "idempotency-pg/own";
const EXTRAS = Symbol("extras");

/** Nest runs exception filters and streams after the interceptors. So a request gets an empty context at its start, which ours fills. */
const contexts = new WeakMap<IncomingMessage, Context>();

function openContext(req: IncomingMessage, _res: unknown, next: () => void): void {
  if (SAFE_METHODS.includes(req.method!)) return next();
  if (!contexts.has(req)) contexts.set(req, {});
  inContext(contexts.get(req), next);
}

/**
 * Lets requests be compared by their own bytes, whatever a body parser or a pipe makes of them.
 *
 * @example
 * app.use(keepBody());
 */
export function keepBody(): typeof openContext {
  const keep = keepBytes();
  return (req, res, next) => keep(req, res, () => openContext(req, res, next));
}

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<ModuleOptions>()
  .setClassMethodName("forRoot")
  .setExtras({ global: false }, (definition, extras) => ({
    ...definition,
    global: true,
    providers: [...definition.providers ?? [], { provide: EXTRAS, useValue: extras }, {
      provide: APP_INTERCEPTOR, inject: [MODULE_OPTIONS_TOKEN, EXTRAS, ModulesContainer], useFactory: forEveryRoute,
    }],
    exports: [MODULE_OPTIONS_TOKEN],
  }))
  .build() as {
    ConfigurableModuleClass: ConfigurableModuleCls<ModuleOptions, "forRoot", "create", { global?: boolean }>;
    MODULE_OPTIONS_TOKEN: string | symbol;
  };

/**
 * With `global`, makes every route safe to retry. It also gives each `@Idempotent()` its default options.
 *
 * @example
 * imports: [IdempotencyModule.forRoot({ pool, scope: (req) => req.user?.id, global: true })]
 *
 * @example
 * IdempotencyModule.forRootAsync({ inject: [POOL], useFactory: (pool) => ({ pool, scope: (req) => req.user?.id, global: true }) })
 */
export class IdempotencyModule extends ConfigurableModuleClass {
  constructor(private readonly host: HttpAdapterHost) {
    super();
  }

  configure(): void {
    this.host.httpAdapter.use(openContext);
  }
}
Inject(HttpAdapterHost)(IdempotencyModule, undefined, 0);
Module({})(IdempotencyModule);

function forEveryRoute({ global, ...options }: ModuleOptions, extras: ModuleOptions, modules: ModulesContainer): NestInterceptor {
  if (!global && !extras.global) return { intercept: (_context, next) => next.handle() };
  for (const { controllers } of modules.values()) {
    for (const { metatype } of controllers.values()) if (!hasOwn(metatype!)) describeAll(metatype!, options);
  }
  return asMiddleware(options as Options, (context) => hasOwn(context.getHandler()) || hasOwn(context.getClass()));
}

/**
 * Makes a method or a controller safe to retry, and requires a key. With `lease` the method is a leased route.
 *
 * @example
 * @Post()
 * @Idempotent({ pool, scope: (req) => req.user.id })
 * create(@Body() order: CreateOrder) {
 *   return this.orders.create(order);
 * }
 */
export function Idempotent(given: Partial<Options> = {}): MethodDecorator & ClassDecorator {
  return ((target: object, name?: string | symbol, descriptor?: PropertyDescriptor) => {
    const owner = (descriptor?.value ?? target) as object & { name: string };
    if (given.lease !== undefined && !descriptor) throw new TypeError("@Idempotent() with a lease belongs on a controller's method");

    class Interceptor implements NestInterceptor {
      private readonly inner: NestInterceptor;

      constructor(defaults?: ModuleOptions) {
        const source = given.pool ?? given.database ? { pool: undefined, database: undefined } : {};
        const options = { required: true, ...defaults, ...source, ...given } as ModuleOptions;
        delete options.global;
        if (descriptor) describe(owner, options);
        else describeAll(owner, options);
        this.inner = given.lease === undefined
          ? asMiddleware(options as Options, (context) => !descriptor && hasOwn(context.getHandler()))
          : asLeasedRoute(options as Options, takesNext(target, name!));
      }

      intercept(context: ExecutionContext, next: CallHandler): ReturnType<NestInterceptor["intercept"]> {
        if (context.getType() !== "http") throw new TypeError("@Idempotent() guards only HTTP routes: use once() here");
        return this.inner.intercept(context, next);
      }
    }
    Optional()(Interceptor, undefined, 0);
    Inject(MODULE_OPTIONS_TOKEN)(Interceptor, undefined, 0);
    Injectable()(Interceptor);
    // Each has a class of its own, and Nest's messages show its name.
    Object.defineProperty(Interceptor, "name", { value: `Idempotent(${descriptor ? `${target.constructor.name}.` : ""}${owner.name})` });
    UseInterceptors(Interceptor)(target, name!, descriptor!);
    // It goes first, or one that stores an upload would do that for every retry.
    const all = metadata.getMetadata(INTERCEPTORS_METADATA, owner) as unknown[];
    metadata.defineMetadata(INTERCEPTORS_METADATA, [Interceptor, ...all.slice(0, -1)], owner);
    metadata.defineMetadata(OWN, true, owner);
  });
}

/**
 * Gives a method with the option `lease` its lease, for a route that calls an outside service.
 *
 * @example
 * @Idempotent({ lease: "30 seconds" })
 * async create(@Body() order: CreateOrder, @CurrentLease() lease: RouteLease<pg.ClientBase>) {
 *   const charge = await lease.step("charge", (idempotencyKey) => this.provider.charge(order, { idempotencyKey }));
 *   return lease.finish((db) => this.orders.create(db, order, charge));
 * }
 */
export const CurrentLease: () => ParameterDecorator = createParamDecorator((_data: unknown, context: ExecutionContext) => {
  const lease = leases.get(context.switchToHttp().getRequest());
  if (!lease) throw new TypeError("@CurrentLease() needs @Idempotent() with the option lease");
  return lease;
});

function hasOwn(owner: object): boolean {
  return metadata.getMetadata(OWN, owner) === true;
}

function asMiddleware(options: Options, stepsAside: (context: ExecutionContext) => boolean): NestInterceptor {
  const core = new Middleware(options);

  async function serve(context: ExecutionContext, next: CallHandler, outer: Subscriber<unknown>): Promise<void> {
    const { req, res, raw } = objectsOf(context);
    const admitted = await core.admit(incomingOf(req, context));
    function handle(): void {
      if (admitted) Object.assign(contexts.get(streamOf(req)) ?? {}, currentContext());
      next.handle().subscribe(outer);
    }
    // An outer interceptor may have answered meanwhile, as one with a time limit does.
    if (outer.closed) await (admitted && "run" in admitted ? admitted.end() : undefined);
    else if (!admitted) handle();
    else if ("run" in admitted) pass(admitted, streamOf(req), raw, "raw" in res ? headerStore(res) : res, handle);
    else await sendOnNest(context, outer, admitted, true);
  }

  return {
    intercept(context, next) {
      if (context.getType() !== "http" || stepsAside(context)) return next.handle();
      const { req } = objectsOf(context);
      if (!core.mayCover(req.method, (name) => req.headers[name])) return next.handle();
      return new Observable((outer) => void serve(context, next, outer).catch((error) => outer.error(error)));
    },
  };
}

function asLeasedRoute(given: Options, takesNext: boolean): NestInterceptor {
  const options = { ...given };
  delete options.skip;
  const core = leasedGuard(options as GuardOptions<unknown, never[]> & LeaseSettings);
  return {
    intercept: (context, controller) => new Observable((outer) => {
      new NestRequest(core, context, outer, takesNext).serve(controller).catch(core.log);
    }),
  };
}

function describeAll(controller: object, options: Partial<Options>): void {
  const { prototype } = controller as { prototype: Record<string, object> };
  for (const name of new MetadataScanner().getAllMethodNames(prototype)) {
    const method = metadata.getMetadata(METHOD_METADATA, prototype[name]!) as RequestMethod | undefined;
    if (method !== undefined && !SAFE_METHODS.includes(RequestMethod[method]) && !hasOwn(prototype[name]!)) describe(prototype[name]!, options);
  }
}

/** Puts the header into the Swagger document, as @ApiHeader() would. */
function describe(method: object, { header: name = "Idempotency-Key", required = false, key }: Partial<Options>): void {
  const parameters = (metadata.getMetadata("swagger/apiParameters", method) ?? []) as { name?: string }[];
  if (key || parameters.some((parameter) => parameter.name?.toLowerCase() === name.toLowerCase())) return;
  const description = "Makes the request safe to retry. Send the same key with every attempt.";
  metadata.defineMetadata("swagger/apiParameters", [...parameters, { name, in: "header", required, description, schema: { type: "string" } }], method);
}
