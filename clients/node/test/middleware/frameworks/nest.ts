// The decorators are called as functions, so that this needs no compiler.
import "reflect-metadata";
import type { RequestListener } from "node:http";
import { Readable } from "node:stream";
import { All, Controller, HttpException, Module, Post, Req, Res, StreamableFile } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import express, { type Request, type Response } from "express";
import { IdempotencyModule, keepBody } from "idempotency-pg/nest";
import { Refused } from "../application.ts";
import { type Framework, mode, optionsOf, readsJson } from "../framework.ts";
import { reading } from "./express.ts";

export const mount: Framework["mount"] = async (application, source) => {
  class Routes {
    echo(req: Request): string {
      return (req.body as { text: string }).text;
    }

    async script(req: Request, res: Response): Promise<unknown> {
      const { status, headers, body } = await application(req.path, (name) => req.get(name)).catch((error: Error) => {
        // Nest would answer with the status of Stripe's error.
        throw error instanceof Refused ? new HttpException("refused", error.status) : new Error("failed", { cause: error });
      });
      for (const [name, value] of headers) res.append(name, value);
      res.status(status);
      return typeof body === "string" ? body : new StreamableFile(Readable.from(body));
    }
  }
  for (const [name, route] of [["echo", Post("echo")], ["script", All("*path")]] as const) {
    Req()(Routes.prototype, name, 0);
    Res({ passthrough: true })(Routes.prototype, name, 1);
    route(Routes.prototype, name, Object.getOwnPropertyDescriptor(Routes.prototype, name)!);
  }
  Controller()(Routes);

  class Service {}
  Module({ controllers: [Routes], imports: mode === "off" ? [] : [IdempotencyModule.forRoot({ ...optionsOf(source, reading), global: true })] })(Service);

  const app = await NestFactory.create(Service, { bodyParser: false, logger: ["error"] });
  if (mode !== "off") app.use(keepBody());
  app.use(readsJson ? "/" : "/echo", express.json(), express.urlencoded());
  return (await app.init()).getHttpAdapter().getInstance() as RequestListener;
};
