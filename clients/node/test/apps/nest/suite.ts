// The routes of the shared suite, each as a controller.
import type { RequestListener } from "node:http";
import { All, Controller, Module, Req, Res } from "@nestjs/common";
import type express from "express";
import { Idempotent, type Options } from "idempotency-pg/nest";
import type { Route } from "../../support/frameworks.ts";
import { create } from "./shop.js";

async function bodyOf(req: express.Request): Promise<Buffer> {
  return req.url === "/run" ? Buffer.concat(await req.toArray() as Buffer[]) : Buffer.alloc(0);
}

function controllerOf({ path, handler, options }: Route) {
  @Controller()
  class Guarded {
    @All(path.replace("*", "*rest"))
    @Idempotent({ ...options, scope: (req: express.Request) => req.get("X-User") } as Options)
    async serve(@Req() req: express.Request, @Res() res: express.Response): Promise<void> {
      const returned = await handler(undefined, {
        url: new URL(req.url, "http://localhost"),
        mark: req.get("X-Mark")!,
        body: await bodyOf(req),
        setHeader: (name, value) => res.set(name, value),
        send: (status, json) => res.status(status).json(json),
      });
      if (returned instanceof Response) res.status(returned.status).setHeaders(returned.headers).end(Buffer.from(await returned.arrayBuffer()));
    }
  }
  return Guarded;
}

export async function mountNest(routes: Route[]): Promise<RequestListener> {
  @Module({ controllers: routes.map(controllerOf) })
  class Service {}

  const app = await create(Service, "Express", { bodyParser: false });
  app.use((req: express.Request, res: express.Response, next: () => void) => {
    res.set({ "Cache-Control": "public", "X-Seen": req.get("X-Mark") });
    next();
  });
  return (await app.init()).getHttpAdapter().getInstance() as RequestListener;
}
