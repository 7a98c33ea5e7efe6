// The same routes, mounted on each framework.
import type { RequestListener } from "node:http";
import { getRequestListener } from "@hono/node-server";
import express from "express";
import Fastify from "fastify";
import { Hono } from "hono";
import * as onExpress from "idempotency-pg/express";
import * as onFastify from "idempotency-pg/fastify";
import * as onFetch from "idempotency-pg/fetch";
import * as onHono from "idempotency-pg/hono";

/** What a handler of the suite needs from its framework. */
export interface Visit {
  url: URL;
  mark: string;
  body: Buffer;
  setHeader(name: string, value: string): unknown;
  /** Sends JSON in the framework's own way, and returns what a handler would then return. */
  send(status: number, body: object): unknown;
}

export type Options = Omit<onFetch.Options<unknown>, "scope">;

export interface Route {
  /** A * at the end matches the rest of the path. */
  path: string;
  handler: (db: unknown, visit: Visit) => Promise<unknown>;
  options: Options;
}

export type Mount = (routes: Route[]) => RequestListener | Promise<RequestListener>;

export const visitOf = (target: string, mark: unknown, body: Buffer) =>
  ({ url: new URL(target, "http://localhost"), mark: String(mark), body });

function mountExpress(routes: Route[], make = express): RequestListener {
  const app = make().use((req, res, next) => {
    res.set({ "Cache-Control": "public", "X-Seen": req.get("X-Mark") });
    next();
  }).use(["/webhook", "/compared"], onExpress.keepBody(), make.json());
  for (const { path, handler, options } of routes) {
    app.all(new RegExp(`^${path.replace("*", ".*")}$`), onExpress.guard((db, { req, res, body }) => handler(db, {
      ...visitOf(req.url, req.get("X-Mark"), body),
      setHeader: (name, value) => req.res!.set(name, value),
      send: (status, json) => res.status(status).json(json),
    }), { ...options, scope: (req) => req.get("X-User")! } as onExpress.Options<unknown>));
  }
  return app.use(onExpress.sendProblem);
}

async function mountFastify(routes: Route[], make = Fastify): Promise<RequestListener> {
  const app = make().addHook("onRequest", async (req, reply) => {
    reply.headers({ "Cache-Control": "public", "X-Seen": req.headers["x-mark"] });
  });
  for (const { path, handler, options } of routes) {
    app.all(path, onFastify.guard((db, { req, res, body }) => handler(db, {
      ...visitOf(req.url, req.headers["x-mark"], body),
      setHeader: (name, value) => res.header(name, value),
      send: (status, json) => res.code(status).send(json),
    }), { ...options, scope: (req) => req.headers["x-user"] as string } as onFastify.Options<unknown>));
  }
  await app.ready();
  return (req, res) => app.routing(req, res);
}

function listenerOf(app: Hono): RequestListener {
  const listener = getRequestListener(app.onError((_error, c) => c.text("failed", 500)).fetch);
  return (req, res) => void listener(req, res);
}

function mountHono(routes: Route[], App = Hono): RequestListener {
  const app = new App().use(async (c, next) => {
    c.header("Cache-Control", "public");
    c.header("X-Seen", c.req.header("X-Mark"));
    await next();
  });
  for (const { path, handler, options } of routes) {
    app.all(path, onHono.guard((db, { context: c, body }) => handler(db, {
      ...visitOf(c.req.url, c.req.header("X-Mark"), body),
      setHeader: (name, value) => c.header(name, value),
      send: (status, json) => c.json(json, status as 201),
    }) as Promise<Response>, { ...options, scope: (c) => c.req.header("X-User")! } as onHono.Options<unknown>));
  }
  return listenerOf(app);
}

/** Hono only routes here. A middleware of the Fetch API can only add to a finished Response. */
function mountFetch(routes: Route[]): RequestListener {
  const app = new Hono();
  for (const { path, handler, options } of routes) {
    const guarded = onFetch.guard((db, { req, body }) => handler(db, {
      ...visitOf(req.url, req.headers.get("X-Mark"), body),
      setHeader() {},
      send() {},
    }) as Promise<Response>, { ...options, scope: (req) => req.headers.get("X-User")! } as onFetch.Options<unknown>);
    app.all(path, async (c) => {
      const response = await guarded(c.req.raw);
      response.headers.set("X-Seen", c.req.header("X-Mark")!);
      return response;
    });
  }
  return listenerOf(app);
}

export const frameworks = { express: mountExpress, fastify: mountFastify, hono: mountHono, fetch: mountFetch };
export type FrameworkName = keyof typeof frameworks;
