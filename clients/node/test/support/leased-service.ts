// The service that clients/suite/leases.md describes, as a process. Its argument names the framework.
import type { IncomingMessage, RequestListener } from "node:http";
import { text } from "node:stream/consumers";
import { completeAbandoned, lookup, type RouteHandler } from "idempotency-pg";
import pg from "pg";
import Stripe from "stripe";
import { call, listen } from "../../../suite/src/http.ts";

const provider = new URL(process.env.PROVIDER_URL!);
const stripe = new Stripe("sk_test_none", {
  host: provider.hostname, port: provider.port, protocol: "http", maxNetworkRetries: 0, telemetry: false, timeout: 600_000,
});
const pool = new pg.Pool({ max: 5 }).on("error", console.error);

interface Order {
  mark: string;
  amount: number;
}

async function write(db: pg.ClientBase, mark: string): Promise<number> {
  return (await db.query<{ id: number }>("INSERT INTO work (mark) VALUES ($1) RETURNING id", [mark])).rows[0]!.id;
}

const placeOrder: RouteHandler = async (lease, { json }) => {
  const { mark, amount } = json as Order;
  async function point(name: string): Promise<Response | undefined> {
    const order = (await call(provider.href, { path: `/points/${name}`, body: mark })).body.toString();
    if (order === "throw") throw new Error(`told to throw at ${name}`);
    return order === "busy" ? new Response(null, { status: 503 }) : undefined;
  }

  await point("begun");
  const charge = await lease.step("charge", (idempotencyKey) =>
    stripe.charges.create({ amount, description: mark }, { idempotencyKey }).then(({ id }) => ({ id }), (error) => {
      if (!(error instanceof Stripe.errors.StripeCardError)) throw error;
      return { declined: true };
    }));
  if (!("id" in charge)) return Response.json(charge, { status: 402 });
  await point("charged");

  await lease.step("capture", async (idempotencyKey) => void (await stripe.charges.capture(charge.id, {}, { idempotencyKey })), async (db) => {
    await write(db, `${mark}-captured`);
    await point("capturing");
  });
  const busy = await point("captured");
  if (busy) return busy;

  const response = await lease.finish(async (db) => {
    const id = await write(db, mark);
    return (await point("finishing")) ?? Response.json({ id, charge: charge.id }, { status: 201 });
  });
  await point("finished");
  return response;
};

async function plain(db: pg.ClientBase, { json }: { json: unknown }): Promise<Response> {
  return Response.json({ id: await write(db, (json as Order).mark) }, { status: 201 });
}

const common = { pool, timeoutMs: 180_000 };
const lease = "2 seconds";
const routes = Object.entries({
  "/orders": { ...common, lease, kind: "order" },
  "/other": { ...common, lease, kind: "other" },
  "/expiring": { ...common, lease, kind: "other", ttl: "1 second" },
  "/brief": { ...common, lease, renewForMs: 0 },
});

// Each gives the service with the leased routes, or with only the plain one. Without an error handler,
// Express and Fastify would answer with the status and the headers of Stripe's error.
const frameworks: Record<string, (leased: boolean) => Promise<RequestListener>> = {
  async express(leased) {
    const [{ default: express }, { guard, sendProblem }] = await Promise.all([import("express"), import("idempotency-pg/express")]);
    const app = express();
    const scope = (req: { get(name: string): string | undefined }): string => req.get("X-User")!;
    if (leased) for (const [path, options] of routes) app.post(path, guard.leased(placeOrder, { ...options, scope }));
    return app.post("/orders", guard(plain, { ...common, scope })).use(sendProblem);
  },
  async fastify(leased) {
    const [{ default: fastify }, { guard }] = await Promise.all([import("fastify"), import("idempotency-pg/fastify")]);
    const app = fastify().setErrorHandler((_error, _req, res) => res.code(500).send());
    const scope = (req: { headers: Record<string, unknown> }): string => req.headers["x-user"] as string;
    if (leased) for (const [path, options] of routes) app.post(path, guard.leased(placeOrder, { ...options, scope }));
    else app.post("/orders", guard(plain, { ...common, scope }));
    await app.ready();
    return (req, res) => app.routing(req, res);
  },
  async hono(leased) {
    const [{ Hono }, { guard }] = await Promise.all([import("hono"), import("idempotency-pg/hono")]);
    const app = new Hono();
    const scope = (context: { req: { header(name: string): string | undefined } }): string => context.req.header("X-User")!;
    if (leased) for (const [path, options] of routes) app.post(path, guard.leased(placeOrder, { ...options, scope }));
    return listenerOf(app.post("/orders", guard(plain, { ...common, scope })).fetch);
  },
  async fetch(leased) {
    const { guard } = await import("idempotency-pg/fetch");
    const scope = (req: Request): string => req.headers.get("X-User")!;
    const handlers = new Map(routes.map(([path, options]) => [path, guard.leased(placeOrder, { ...options, scope })]));
    return listenerOf(leased ? (req) => handlers.get(new URL(req.url).pathname)!(req) : guard(plain, { ...common, scope }));
  },
};

async function listenerOf(handle: (req: Request) => unknown): Promise<RequestListener> {
  const listener = (await import("@hono/node-server")).getRequestListener((req) => handle(req));
  return (req, res) => void listener(req, res);
}

const unguarded: Record<string, (header: (name: string) => string, req: IncomingMessage) => Promise<unknown>> = {
  "/work": async (header) => (await pool.query("SELECT FROM work WHERE mark = $1", [header("x-mark")])).rowCount,
  "/complete": (header) =>
    completeAbandoned(pool, { kind: "order", lease, timeoutMs: common.timeoutMs, maxAge: `${header("x-max-age") ?? 3600} seconds` }, placeOrder),
  async "/occupy"(_header, req) {
    const client = await pool.connect();
    await call(provider.href, { path: "/points/occupied", body: await text(req) }).finally(() => client.release());
  },
  async "/lookup"(header) {
    const { status, steps } = await lookup(pool, { scope: header("x-user"), key: header("x-key") });
    return { status, steps };
  },
};

const framework = frameworks[process.argv[2] ?? "express"]!;
const [withLeases, without] = [await framework(true), await framework(false)];
const { url } = await listen((req, res) => {
  const answer = unguarded[req.url!]?.((name) => req.headers[name] as string, req);
  if (!answer) return (req.headers["x-plain"] ? without : withLeases)(req, res);
  answer.then((value) => res.end(JSON.stringify(value)), (error: Error) => res.writeHead(500).end(error.message));
});
console.log("port", new URL(url).port);
