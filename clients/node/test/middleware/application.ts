// The application of clients/suite/middleware.md, apart from its framework and its ORM.
import { apart, providerKey, spend } from "idempotency-pg";
import Stripe from "stripe";
import { call } from "../../../suite/src/http.ts";
import type { Step } from "../../../suite/src/middleware/script.ts";
import type { Body, Orm } from "./orm.ts";

export interface Answer {
  status: number;
  headers: [string, string][];
  body: string | AsyncIterable<string>;
}

/** Each framework turns it into an error of its own. */
export class Refused extends Error {
  constructor(readonly status: number) {
    super("refused");
  }
}

export type Application = (path: string, header: (name: string) => string | undefined) => Promise<Answer>;

const provider = new URL(process.env.PROVIDER_URL!);
const stripe = new Stripe("sk_test_none", { host: provider.hostname, port: provider.port, protocol: "http", maxNetworkRetries: 0, telemetry: false });

const asJson = (status: number, value: unknown): Answer =>
  ({ status, headers: [["Content-Type", "application/json"]], body: JSON.stringify(value ?? null) });

/** Each ORM keeps the driver's error in a member of its own. */
function describeError(error: unknown): string {
  const causes = [error as Record<string, unknown>];
  for (const cause of causes) {
    const state = [cause.originalCode, cause.code].find((code) => /^(\d[\dA-Z]{4}|P000\d)$/.test(String(code)));
    if (state) return state as string;
    causes.push(...[cause.cause, cause.original, cause.meta, cause.driverAdapterError].filter(Boolean) as typeof causes);
  }
  return causes.map(({ message }) => message).join(" ");
}

/** For the extra step "queue". All requests share it, and it runs in the context of the one that found it empty. */
const queue: (() => Promise<void>)[] = [];
function enqueue(job: () => Promise<void>): Promise<void> {
  return new Promise((resolve, reject) => {
    if (queue.push(() => job().then(resolve, reject)) > 1) return;
    void (async () => {
      for (; queue[0]; void queue.shift()) await queue[0]();
    })();
  });
}

async function runScript(orm: Orm, script: Step[]): Promise<Answer> {
  const results: unknown[] = [];
  const answer = asJson(201, null);

  async function* stream(steps: Step[]): AsyncIterable<string> {
    yield "first\n";
    await run(steps, orm.root);
    yield "last\n";
  }

  async function run(steps: Step[], db: unknown, inTransaction = false): Promise<void> {
    const here = (inner: Step[]) => () => run(inner, db, inTransaction);
    const within = (inner: Step[]): Body<unknown> => (tx) => run(inner, tx, true);
    for (const step of steps as (Step | ["queue", Step[]])[]) {
      switch (step[0]) {
        case "write": await orm.write(db, step[1]); break;
        case "copy": await orm.copy!(db, step[1]); break;
        case "sql": {
          const rows = await orm.sql(db, step[1]);
          if (Array.isArray(rows) && rows[0] && !Array.isArray(rows[0])) results.push(Object.values(rows[0] as object)[0]);
          break;
        }
        case "transaction": await (inTransaction ? orm.savepoint!(db, within(step[1])) : orm.transaction(db, within(step[1]), step[2])); break;
        case "session": await orm.session!((held) => run(step[1], held)); break;
        case "try": await here(step[1])().catch((error) => results.push(describeError(error))); break;
        case "throw": throw step[1] ? new Refused(step[1]) : new Error("thrown");
        case "status": answer.status = step[1]; break;
        case "header": answer.headers.push([step[1], step[2]]); break;
        case "visit": await call(step[1], { method: "GET", path: new URL(step[1]).pathname }); break;
        case "apart": await apart(here(step[1])); break;
        case "spend": await spend(); break;
        case "providerKey": results.push(await providerKey(step[1])); break;
        case "charge": {
          const idempotencyKey = await providerKey("charge");
          results.push(await stripe.charges.create({ amount: 100, description: step[1] }, { idempotencyKey }).then(({ id }) => id));
          break;
        }
        case "parallel": await Promise.all([here(step[1])(), here(step[2])()]); break;
        case "background": run(step[1], orm.root).catch(console.error); break;
        case "queue": await enqueue(here(step[1])); break;
        case "stream": Object.assign(answer, { headers: [["Content-Type", "text/plain"]], body: stream(step[1]) }); break;
      }
    }
  }

  await run(script, orm.root);
  return typeof answer.body === "string" ? { ...answer, body: JSON.stringify(results) } : answer;
}

export function applicationOn(orm: Orm, lacks: Record<string, string> = {}): Application {
  const missing = (["savepoint", "session", "copy"] as const).filter((name) => !orm[name]).map((name) => [name, "its ORM lacks that"] as const);
  const description = {
    without: { ...Object.fromEntries(missing), ...orm.without, ...lacks },
    routes: Object.fromEntries(Object.entries(orm.routes ?? {}).map(([name, { rows }]) => [`/own/${name}`, { status: 503, rows }])),
  };
  return async (path, header) => {
    if (path === "/suite") return asJson(200, description);
    if (path.startsWith("/own/")) return asJson(503, await orm.routes![path.slice("/own/".length)]!.run(header("x-mark")!));
    return runScript(orm, JSON.parse(header("x-script")!) as Step[]);
  };
}
