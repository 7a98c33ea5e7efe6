// What surrounds the services under test: their database, the provider, and the gates that scripts visit.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { after, before, it, type TestContext } from "node:test";
import pg from "pg";
import { assertFirst, call, json, listen, until } from "../http.ts";
import { type Address, startPgBouncer } from "../pgbouncer.ts";
import { type Command, ServiceProcess } from "../process.ts";
import { Provider } from "../provider.ts";
import type { Step } from "./script.ts";
import { Wire } from "./wire.ts";

/** The processes that a run may start, each with its value of MIDDLEWARE. */
const MODES = { off: "off", on: "on", victim: "on", pooled: "on", webhook: "webhook", strict: "strict" };
export type Role = keyof typeof MODES;

export const LEASE_MS = 2000;

export type Service = ServiceProcess & { wire: Wire };

export interface Gate {
  step: Step;
  /** How many requests have come to it. */
  visits: number;
  open: () => void;
}

/** Ends a case that the service cannot take. */
class Lacking extends Error {}

export class Stage {
  readonly provider = new Provider();
  readonly services = {} as Record<Role, Service>;
  without: Record<string, string> = {};
  routes: Record<string, { status: number; rows: string[] }> = {};
  private readonly address: Address;
  private readonly db: pg.Pool;
  private readonly visited = new Map<string, () => unknown>();
  private readonly cleanUps: (() => unknown)[] = [];
  private url = "";

  /** For the length of the enclosing suite. */
  constructor(private readonly command: Command, roles: Role[]) {
    const env = { ...process.env, ...command.env };
    const { host, port, user, database } = new pg.Client({ host: env.PGHOST, port: Number(env.PGPORT), user: env.PGUSER, database: env.PGDATABASE });
    this.address = { host, port, user: user!, database: database! };
    this.db = new pg.Pool(this.address);
    before(() => this.open(roles));
    after(async () => {
      for (const cleanUp of this.cleanUps.reverse()) await cleanUp();
      await this.db.end();
    });
  }

  /** Declares a case, which is skipped if it turns out to need what the service lacks. */
  readonly test = (title: string, run: (t: TestContext) => Promise<unknown>, needs: string[] = []): void => {
    it(title, { timeout: 240_000 }, async (t) => {
      try {
        this.need([title, ...needs]);
        await run(t);
      } catch (error) {
        if (!(error instanceof Lacking)) throw error;
        t.skip(error.message);
      }
    });
  };

  lacking(names: string[]): string | undefined {
    return names.find((name) => Object.hasOwn(this.without, name));
  }

  need(names: string[]): void {
    const name = this.lacking(names);
    if (name !== undefined) throw new Lacking(`the service has no ${name}: ${this.without[name]}`);
  }

  /** A step that waits for the function. */
  visit(then: () => unknown): Step {
    const path = `/${randomUUID()}`;
    this.visited.set(path, then);
    return ["visit", this.url + path];
  }

  /** Holds every request until it is opened, or until that many have come. */
  gate(opensAt = Infinity): Gate {
    let open!: () => void;
    const opened = new Promise<void>((resolve) => (open = resolve));
    const step = this.visit(() => {
      if (++gate.visits >= opensAt) open();
      return opened;
    });
    const gate = { step, visits: 0, open };
    return gate;
  }

  async column<T>(text: string, ...values: unknown[]): Promise<T[]> {
    return (await this.db.query<[T]>({ text, values, rowMode: "array" })).rows.map(([value]) => value);
  }

  /** Holds the commit of slowWrite(mark) until it is released. `backend` waits until the commit has begun. */
  async holdCommit(mark: string): Promise<{ backend: () => Promise<number>; release: () => void }> {
    const holder = new pg.Client(this.address);
    await holder.connect();
    this.cleanUps.push(() => holder.end());
    const { rows } = await holder.query<{ pid: number }>("SELECT pg_backend_pid() AS pid, pg_advisory_lock(1, hashtext($1))", [mark]);
    return {
      backend: async () => {
        let pid: number | undefined;
        await until("the commit has begun", async () => {
          [pid] = await this.column<number>("SELECT pid FROM pg_locks WHERE NOT granted AND $1 = ANY (pg_blocking_pids(pid))", rows[0]!.pid);
          return pid !== undefined;
        });
        return pid!;
      },
      release: () => void holder.end(),
    };
  }

  private async open(roles: Role[]): Promise<void> {
    await this.loadSchema();
    await this.provider.start();
    const gates = await listen((req, res) => void Promise.resolve(this.visited.get(req.url!)!()).finally(() => res.end()));
    this.url = gates.url;
    this.cleanUps.push(this.provider.close, gates.close);
    const starts = await Promise.allSettled(roles.map((role) => this.start(role)));
    for (const start of starts) if (start.status === "rejected") throw start.reason;
    const description = json(assertFirst(await call(this.services[roles[0]!].url, { method: "GET", path: "/suite" }), 200));
    this.without = (description.without ?? {}) as Stage["without"];
    this.routes = (description.routes ?? {}) as Stage["routes"];
  }

  private async loadSchema(): Promise<void> {
    const unless = (found: string, file: string): string =>
      `IF ${found} IS NULL THEN EXECUTE ${pg.escapeLiteral(readFileSync(new URL(`../../${file}`, import.meta.url), "utf8"))}; END IF;`;
    await this.db.query(`DO $load$ BEGIN
      PERFORM pg_advisory_xact_lock(hashtext('middleware.sql'));
      ${unless("to_regclass('work')", "schema.sql")}
      ${unless("to_regnamespace('suite')", "middleware.sql")}
    END $load$`);
  }

  private async start(role: Role): Promise<void> {
    const bouncer = role === "pooled" ? await startPgBouncer(this.address) : undefined;
    const service = (this.services[role] = Object.assign(new ServiceProcess(), { wire: new Wire(bouncer?.address ?? this.address) }));
    this.cleanUps.push(() => bouncer?.stop(), () => service.wire.close(), () => service.kill());
    await service.wire.open();
    await service.start(this.command, {
      MIDDLEWARE: MODES[role],
      POOLED: bouncer && "1",
      PROVIDER_URL: this.provider.url,
      PGHOST: "127.0.0.1",
      PGPORT: String(service.wire.port),
      PGUSER: this.address.user,
      PGDATABASE: this.address.database,
    });
  }
}
