// An ordinary NestJS application. Its service knows nothing of the guard.
import "reflect-metadata";
import { Readable } from "node:stream";
import {
  BadRequestException, Body, type CallHandler, type CanActivate, Catch, Controller, type ExceptionFilter, type ExecutionContext,
  type ArgumentsHost, Header, HttpCode, HttpException, Inject, Injectable, Module, type NestInterceptor, Next, ParseIntPipe, Post,
  Query, Redirect, RequestTimeoutException, Res, StreamableFile, UploadedFile, UseGuards, UseInterceptors, type INestApplication,
} from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { FileInterceptor } from "@nestjs/platform-express";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import { ApiOperation, DocumentBuilder, SwaggerModule } from "@nestjs/swagger";
import type express from "express";
import { CurrentLease, IdempotencyModule, Idempotent, keepBody, type RouteLease } from "idempotency-pg/nest";
import type pg from "pg";
import { from, map, NEVER, type Observable, race, Subject } from "rxjs";

export type Platform = "Express" | "Fastify";

interface Visitor {
  user?: string;
  headers: Record<string, string>;
  query: Record<string, string>;
}

class OutOfStock extends Error {}

const slowCalls = new Subject<number>();

const uploads: unknown[] = [];

function fileFilter(_req: unknown, file: unknown, accept: (error: null, accepted: boolean) => void): void {
  uploads.push(file);
  accept(null, true);
}

@Injectable()
class Orders {
  constructor(@Inject("pool") private readonly pool: pg.Pool) {}

  async create(mark: string, db: Pick<pg.Pool, "query"> = this.pool): Promise<{ id: number }> {
    return (await db.query<{ id: number }>("INSERT INTO work (mark) VALUES ($1) RETURNING id", [mark])).rows[0]!;
  }
}

class Authenticate implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const req = context.switchToHttp().getRequest<Visitor>();
    req.user = req.headers["x-user"];
    return req.user !== undefined;
  }
}

/** Runs outside the guard, as every global interceptor does. */
class Envelope implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const { query } = context.switchToHttp().getRequest<Visitor>();
    const patience = { before: from(Promise.resolve(0)), during: slowCalls }[query.impatient!] ?? NEVER;
    const timeout = patience.pipe(map(() => {
      throw new RequestTimeoutException();
    }));
    return race(next.handle(), timeout).pipe(map((data: unknown) => {
      if (query.reject) throw new BadRequestException();
      return query.envelope ? { data } : data;
    }));
  }
}

@Catch(OutOfStock)
class OutOfStockFilter implements ExceptionFilter {
  catch(_error: OutOfStock, host: ArgumentsHost): void {
    host.switchToHttp().getResponse<express.Response>().status(410).send({ stock: 0 });
  }
}

@Controller()
@UseGuards(Authenticate)
class Shop {
  constructor(private readonly orders: Orders, @Inject("provider") private readonly charge: (key: string) => Promise<string>) {}

  @ApiOperation({ summary: "Buy" })
  @Idempotent()
  @Post("orders")
  @Header("Cache-Control", "no-store")
  async create(@Query("mark") mark: string, @Body("amount", ParseIntPipe) amount: number): Promise<object> {
    const order = await this.orders.create(mark);
    if (amount === 0) throw new OutOfStock();
    if (amount < 0) throw new BadRequestException();
    return { ...order, amount };
  }

  @Post("plain")
  plain(@Query("mark") mark: string): Promise<object> {
    return this.orders.create(mark);
  }

  @Post("slow")
  @Idempotent()
  async slow(@Query("mark") mark: string): Promise<object> {
    slowCalls.next(0);
    await this.charge("");
    return this.orders.create(mark);
  }

  @Post("observable")
  @HttpCode(202)
  @Idempotent()
  observe(@Query("mark") mark: string): Observable<object> {
    return from(this.orders.create(mark));
  }

  @Post("redirect")
  @Redirect("/", 303)
  @Idempotent()
  async redirect(@Query("mark") mark: string): Promise<object> {
    return { url: `/orders/${(await this.orders.create(mark)).id}` };
  }

  @Post("thrown-redirect")
  @Idempotent()
  async throwRedirect(@Query("mark") mark: string, @Res({ passthrough: true }) res: express.Response): Promise<never> {
    res.header("Location", `/orders/${(await this.orders.create(mark)).id}`);
    throw new HttpException("See other", 303);
  }

  @Post("file")
  @Idempotent()
  async file(@Query("mark") mark: string): Promise<StreamableFile> {
    return new StreamableFile(Readable.from([Buffer.from(JSON.stringify(await this.orders.create(mark)))]));
  }

  @Post("late-file")
  @HttpCode(503)
  @Idempotent()
  lateFile(@Query("mark") mark: string): StreamableFile {
    const { orders } = this;
    return new StreamableFile(Readable.from(async function* () {
      yield JSON.stringify(await orders.create(mark));
    }()));
  }

  @Post("decline")
  @Idempotent()
  async decline(@Query("mark") mark: string, @Res() res: express.Response): Promise<void> {
    const order = await this.orders.create(mark);
    res.status(402).send(order);
  }

  @Post("next")
  @Idempotent()
  async pass(@Query("mark") mark: string, @Next() next: express.NextFunction): Promise<void> {
    await this.orders.create(mark);
    next(new BadRequestException());
  }

  @Post("upload-inside")
  @UseInterceptors(FileInterceptor("file", { fileFilter }))
  @Idempotent()
  async uploadInside(@Query("mark") mark: string, @UploadedFile() file: { size: number }): Promise<object> {
    return { ...(await this.orders.create(mark)), size: file.size };
  }

  @Post("upload-before")
  @Idempotent()
  @UseInterceptors(FileInterceptor("file", { fileFilter }))
  uploadBefore(@Query("mark") mark: string, @UploadedFile() file: { size: number }): Promise<object> {
    return this.uploadInside(mark, file);
  }

  @Post("leased")
  @Idempotent({ lease: "10 minutes" })
  async pay(@Query("mark") mark: string, @Query("fail") fail: string, @CurrentLease() lease: RouteLease<pg.ClientBase>): Promise<object> {
    const charge = await lease.step("charge", this.charge);
    return lease.finish(async (db) => {
      const order = await this.orders.create(mark, db);
      if (fail && lease.attempt === 1) throw new OutOfStock();
      return { ...order, charge };
    });
  }
}

@Controller("whole")
@UseGuards(Authenticate)
@Idempotent()
class Whole {
  constructor(private readonly orders: Orders) {}

  @Post()
  create(@Query("mark") mark: string): Promise<object> {
    return this.orders.create(mark);
  }
}

function create(module: unknown, platform: Platform, options: object = {}): Promise<INestApplication> {
  options = { abortOnError: false, logger: false, forceCloseConnections: true, ...options };
  return platform === "Fastify"
    ? NestFactory.create(module as never, new FastifyAdapter(), options)
    : NestFactory.create(module as never, options);
}

export async function startShop(platform: Platform, pool: pg.Pool, provider: (key: string) => Promise<string>, options: object) {
  @Module({ providers: [{ provide: "pool", useValue: pool }], exports: ["pool"] })
  class Database {}

  @Module({ imports: [Database], controllers: [Shop, Whole], providers: [Orders, { provide: "provider", useValue: provider }] })
  class ShopModule {}

  const idempotency = IdempotencyModule.forRootAsync({
    imports: [Database],
    inject: ["pool"],
    useFactory: (pool: pg.Pool) => ({ pool, scope: (req: Visitor) => req.user!, ...options }),
  });
  @Module({ imports: [idempotency, ShopModule] })
  class Application {}

  const app = await create(Application, platform);
  app.use(keepBody());
  await app.useGlobalInterceptors(new Envelope()).useGlobalFilters(new OutOfStockFilter()).listen(0, "127.0.0.1");
  return {
    url: await app.getUrl(),
    swagger: SwaggerModule.createDocument(app, new DocumentBuilder().build()),
    uploads,
    close: () => app.close(),
  };
}
