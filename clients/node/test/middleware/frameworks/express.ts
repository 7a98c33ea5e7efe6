import { pipeline } from "node:stream/promises";
import express, { type ErrorRequestHandler, type Request, type Response } from "express";
import { idempotency, keepBody } from "idempotency-pg/express";
import { type Answer, Refused } from "../application.ts";
import { type Framework, mode, optionsOf, readsJson } from "../framework.ts";

export const reading = { user: (req: Request) => req.get("X-User"), path: (req: Request) => req.path, json: (req: Request) => req.body as unknown };

async function send(res: Response, { status, headers, body }: Answer): Promise<void> {
  for (const [name, value] of headers) res.append(name, value);
  if (typeof body === "string") res.status(status).send(body);
  else await pipeline(body, res.status(status));
}

const onError: ErrorRequestHandler = (error, _req, res, next) => {
  console.error(error);
  if (res.headersSent) next(error);
  else res.sendStatus(error instanceof Refused ? error.status : 500);
};

export const mount: Framework["mount"] = (application, source) => {
  const app = express().set("etag", false);
  if (mode !== "off") app.use(keepBody());
  app.use(readsJson ? "/" : "/echo", express.json());
  if (mode !== "off") app.use(idempotency(optionsOf(source, reading)));
  // One parser comes before the middleware, and the other after it.
  app.post("/echo", express.urlencoded(), (req, res) => res.status(201).type("text").send((req.body as { text: string }).text));
  return app.use(async (req, res) => send(res, await application(req.path, (name) => req.get(name)))).use(onError);
};
