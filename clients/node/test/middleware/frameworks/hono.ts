import { type Context, Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { idempotency } from "idempotency-pg/hono";
import { Refused } from "../application.ts";
import { type Framework, mode, optionsOf } from "../framework.ts";
import { listenerOf, responseOf } from "./fetch.ts";

export const mount: Framework["mount"] = (application, source) => {
  const app = new Hono();
  const options = optionsOf<Context>(source, { user: (c) => c.req.header("X-User"), path: (c) => c.req.path, json: (c) => c.req.json() });
  if (mode !== "off") app.use(idempotency(options));
  app.post("/echo", async (c) => {
    const { text } = await (c.req.header("Content-Type") === "application/json" ? c.req.json<{ text: string }>() : c.req.parseBody());
    return c.text(text as string, 201);
  });
  app.all("*", (c) => application(c.req.path, (name) => c.req.header(name)).then(responseOf, (error) => {
    throw error instanceof Refused ? new HTTPException(error.status as 400) : error;
  }));
  return listenerOf(app.fetch);
};
