// The service that clients/suite/README.md describes, on any framework and driver.
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import { apart, Problem, providerKey } from "idempotency-pg";
import pg from "pg";
import { listen, until } from "../../../suite/src/http.ts";
import { type Address, type Driver, type DriverName, drivers, pgPool, sourceOf } from "./drivers.ts";
import { type FrameworkName, frameworks, type Mount, type Options, type Route, type Visit } from "./frameworks.ts";

/** What a route does once it has written its mark. By default it then answers 201. */
type Step = (db: unknown, visit: Visit & { last: string; id: number }) => unknown;

const ignore = (): void => {};
const withStatus = (status: string, headers = {}): Response => new Response(null, { status: Number(status), headers });

function steps(driver: Driver, admin: pg.Pool): Record<string, Step> {
  const run = async (db: unknown, statement: string): Promise<unknown> => driver.run(db, statement);
  const write = async (db: unknown, mark: string): Promise<unknown> => driver.write(db, mark);
  return {
    "/orders": ignore,
    "/orders/*": ignore,
    "/status/*": (_db, { last, url }) => withStatus(last, url.search ? { "Retry-After": "5" } : {}),
    "/bytes": () => new Response(Uint8Array.from({ length: 256 }, (_, i) => i), {
      status: 303,
      headers: [["Set-Cookie", "b=1"], ["Set-Cookie", "a=2"]],
    }),
    "/slow": (_db, { mark }) => until("told to go", async () => (await count(admin, `${mark}-go`)) > 0),
    "/throw": () => Promise.reject(new Error("bug")),
    "/problem": () => Promise.reject(new Problem(400, "Invalid.")),
    "/caught/*": (db, { last }) => run(db, "INSERT INTO taken VALUES (1)").catch(() => withStatus(last)),
    "/conflict/*": (db, { last, url }) => run(db, `SELECT fail(${pg.escapeLiteral(last)})`).catch((error) => {
      if (!url.search) throw error;
      return withStatus("400");
    }),
    async "/end/*"(db, { last, mark }) {
      await run(db, last === "COMMIT" ? "COMMIT" : "ROLLBACK").catch(ignore);
      await write(db, mark).catch(ignore);
    },
    "/run": (db, { body }) => run(db, body.toString()).then(ignore, ignore),
    "/elsewhere": async (_db, { body }) => void (await run(driver.root, body.toString())),
    "/elsewhere/apart": async (_db, { body }) => void (await apart(() => run(driver.root, body.toString()))),
    "/provider-key": async () => void (await providerKey("charge")),
    "/late/*"(db, { last, mark }) {
      // The next turn comes while the guard is still committing or rolling back.
      void nextTurn().then(() => write(db, `${mark}-late`)).catch(ignore)
        .then(() => admin.query("INSERT INTO work (mark) VALUES ($1)", [`${mark}-tried`]));
      if (last === "throw") throw new Error("bug");
    },
    async "/nested"(db, { mark }) {
      await driver.nest(db, async (inner) => {
        await write(inner, `${mark}-undone`);
        await run(inner, "INSERT INTO taken VALUES (1)");
      }).then(ignore, ignore);
      await driver.nest(db, (inner) => write(inner, `${mark}-kept`));
    },
    "/header"(_db, visit) {
      visit.setHeader("Location", "/orders/1");
      return Response.json({ id: visit.id }, { status: 201, headers: { "Cache-Control": "no-store" } });
    },
    "/send": (_db, visit) => visit.send(201, { id: visit.id }),
    "/send-throw"(_db, visit) {
      visit.setHeader("Location", "/orders/1");
      visit.send(201, { id: visit.id });
      throw new Error("bug");
    },
  };
}

async function count(admin: pg.Pool, mark: unknown): Promise<number> {
  return (await admin.query("SELECT FROM work WHERE mark = $1", [mark])).rowCount!;
}

/** Reads a member of the JSON body from any framework's request. */
function member(name: string) {
  return async (given: object): Promise<string | undefined> => {
    const request = ("env" in given && "req" in given ? given.req : given) as { json?(): Promise<unknown>; body?: unknown };
    return ((await request.json?.() ?? request.body) as Record<string, string>)[name];
  };
}

function stripeError({ status, type, message }: Problem): Response {
  return Response.json({ error: { type: "idempotency_error", code: type, message } }, { status });
}

export async function startService(framework: FrameworkName | Mount, name: DriverName | typeof drivers.pg, address: Address) {
  const mount = typeof framework === "string" ? frameworks[framework] : framework;
  const connect = typeof name === "string" ? drivers[name] : name;
  const admin = pgPool(address);
  const driver = connect(address);
  const single = connect({ ...address, max: 1 });
  const unreachable = connect({ ...address, database: "no_such_database" });
  const step = steps(driver, admin);

  function route(path: string, then: Step = ignore, options: Partial<Options> = {}, on = driver): Route {
    return {
      path,
      options: { ...sourceOf(on), onError: ignore, timeoutMs: 180_000, ...options },
      async handler(db, visit) {
        const id = await on.write(db, visit.mark);
        const last = visit.url.pathname.split("/").at(-1)!;
        return (await then(db, { ...visit, last, id })) ?? Response.json({ id }, { status: 201 });
      },
    };
  }

  const stripe = { formatProblem: stripeError };
  const guarded = await mount([
    ...Object.entries(step).map(([path, then]) => route(path, then)),
    route("/starved", () => single.outside(), { timeoutMs: 300 }, single),
    route("/unreachable", ignore, {}, unreachable),
    route("/optional", ignore, { required: false }),
    route("/optional/caught/*", step["/caught/*"], { required: false }),
    route("/renamed", ignore, { header: "X-Request-Key" }),
    route("/documented", ignore, { documentationUrl: "/docs/idempotency" }),
    route("/small", ignore, { maxBody: 20 }),
    route("/brief", ignore, { ttl: "200ms" }),
    route("/graphql", (_db, { body }) => new Response(body), { isFinal: ({ body }) => !body.includes("errors") }),
    route("/webhook", ignore, { key: member("id"), ttl: "30 days" }),
    route("/compared", ignore, { request: member("amount") }),
    route("/patient", step["/slow"], { wait: "2min" }),
    ...["/orders", "/slow", "/caught/*", "/conflict/*"].map((path) => route(`/stripe${path}`, step[path], stripe)),
    route("/stripe/unreachable", ignore, stripe, unreachable),
  ]);

  const server = await listen((req, res) => {
    const fail = (error: Error): unknown => res.writeHead(500).end(error.message);
    if (req.url === "/work") count(admin, req.headers["x-mark"]).then((rows) => res.end(String(rows)), fail);
    else if (req.url !== "/seed") guarded(req, res);
    else text(req).then((body) => admin.query("SELECT seed($1)", [body])).then(() => res.writeHead(204).end(), fail);
  });
  return {
    url: server.url,
    async close() {
      server.close();
      await Promise.all([admin.end(), driver.close(), single.close(), unreachable.close()]);
    },
  };
}
