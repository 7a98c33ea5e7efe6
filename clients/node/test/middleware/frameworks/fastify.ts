import { Readable } from "node:stream";
import Fastify, { type FastifyRequest } from "fastify";
import { idempotency, keepBody } from "idempotency-pg/fastify";
import { Refused } from "../application.ts";
import { type Framework, mode, optionsOf, readsJson } from "../framework.ts";

export const without = { "replays the vector: a malformed media type": "Fastify refuses that itself" };

const pathOf = (req: FastifyRequest): string => req.url.split("?")[0]!;

export const mount: Framework["mount"] = async (application, source) => {
  const app = Fastify().setErrorHandler((error, _req, reply) => {
    console.error(error);
    return reply.code(error instanceof Refused ? error.status : 500).send("failed");
  });
  if (mode !== "off") {
    const options = optionsOf<FastifyRequest>(source, { user: (req) => req.headers["x-user"] as string, path: pathOf, json: (req) => req.body });
    app.addHook("onRequest", keepBody()).addHook("preHandler", idempotency(options));
  }
  app.addContentTypeParser("application/x-www-form-urlencoded", { parseAs: "string" }, (_req, text, done) =>
    done(null, Object.fromEntries(new URLSearchParams(text as string))));
  app.post<{ Body: { text: string } }>("/echo", (req, reply) => reply.code(201).send(req.body.text));

  await app.register((scripts, _options, done) => {
    if (!readsJson) {
      scripts.removeAllContentTypeParsers();
      scripts.addContentTypeParser("*", (_req, _payload, parsed) => parsed(null));
    }
    scripts.all("/*", async (req, reply) => {
      const { status, headers, body } = await application(pathOf(req), (name) => req.headers[name] as string);
      for (const [name] of headers) {
        const values = headers.filter(([other]) => other === name).map(([, value]) => value);
        reply.header(name, values.length > 1 ? values : values[0]);
      }
      return reply.code(status).send(typeof body === "string" ? body : Readable.from(body));
    });
    done();
  }).ready();
  return (req, res) => app.routing(req, res);
};
