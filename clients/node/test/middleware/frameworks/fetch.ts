import type { RequestListener } from "node:http";
import { Readable } from "node:stream";
import { getRequestListener } from "@hono/node-server";
import { idempotency } from "idempotency-pg/fetch";
import { type Answer, Refused } from "../application.ts";
import { type Framework, mode, optionsOf } from "../framework.ts";

export const without = { "raw-target": "a Request has only a parsed URL" };

export function responseOf({ status, headers, body }: Answer): Response {
  const content = typeof body === "string" ? body : Readable.toWeb(Readable.from(body, { objectMode: false })) as ReadableStream;
  return new Response(content, { status, headers });
}

export function listenerOf(handle: Parameters<typeof getRequestListener>[0]): RequestListener {
  const listener = getRequestListener(handle);
  return (req, res) => void listener(req, res);
}

const pathOf = (req: Request): string => new URL(req.url).pathname;

export const mount: Framework["mount"] = (application, source) => {
  // The Fetch API has no error handling, so a handler does its own.
  async function handler(req: Request): Promise<Response> {
    if (pathOf(req) !== "/echo") {
      return application(pathOf(req), (name) => req.headers.get(name) ?? undefined).then(responseOf, (error) => {
        console.error(error);
        return Response.json("failed", { status: error instanceof Refused ? error.status : 500 });
      });
    }
    const isJson = req.headers.get("Content-Type") === "application/json";
    return new Response(isJson ? ((await req.json()) as { text: string }).text : (await req.formData()).get("text"), { status: 201 });
  }
  const options = optionsOf<Request>(source, { user: (req) => req.headers.get("X-User") ?? undefined, path: pathOf, json: (req) => req.clone().json() });
  const served = mode === "off" ? handler : idempotency(handler, options);
  return listenerOf((req) => served(req));
};
