// A Client and a Pool of node-postgres that send their queries to the key's transaction, if there is one.
import { EventEmitter } from "node:events";
import type pg from "pg";
import { apart, currentWork } from "../database/context.ts";
import { answer, type Call, readCall } from "../drivers/pg-call.ts";
import { watchClient, watchPool } from "../drivers/pg-watch.ts";
import { Session } from "./session.ts";
import { JoinedTransaction, type Sender } from "./transaction.ts";

type Driver = Pick<typeof pg, "Client" | "Pool">;
type Address = Pick<pg.Client, "host" | "port" | "user" | "database">;
type Connected = (error: Error | undefined, client: pg.PoolClient | undefined, release: pg.PoolClient["release"]) => void;

const senders = new WeakMap<object, Sender>();

/**
 * Takes the module pg, and returns it with a Pool and a Client that can join. Inside a guarded handler,
 * `once` or the writes of a lease, their queries run in the key's transaction. Elsewhere they are as in pg.
 * @example
 * const driver = joining(pg);
 * const pool = new driver.Pool(); // for the guard, and for Drizzle, Kysely, Knex or Prisma
 * new DataSource({ type: "postgres", driver }); // TypeORM
 * new Sequelize(url, { dialectModule: driver }); // Sequelize
 */
export function joining<Module extends Driver>(module: Module): Module {
  if (typeof module?.Client !== "function" || typeof module.Pool !== "function") {
    throw new TypeError('expected the module pg, as from: import pg from "pg"');
  }
  watchClient(module.Client.prototype);
  watchPool(module.Pool.prototype);
  const Client = joiningClient(module.Client);
  // Without `native` and `default`, which an ORM would take in place of this.
  return { ...module, native: undefined, default: undefined, Client, Pool: joiningPool(module.Pool, Client) };
}

/** Another role has other rights, and another host may be a replica. */
function canJoin(own: Address, { client }: JoinedTransaction): boolean {
  return (["host", "port", "user", "database"] as const).every((name) => own[name] === (client as pg.Client)[name]);
}

function typesOf(client: pg.ClientBase): pg.CustomTypesConfig {
  return { getTypeParser: client.getTypeParser.bind(client) };
}

function joiningClient(Base: typeof pg.Client): typeof pg.Client {
  return class Client extends Base {
    readonly #session: Session;
    readonly #sender: Sender;

    constructor(config?: string | pg.ClientConfig) {
      super(config);
      // No public member has the options of a connection string.
      const { connectionParameters } = this as { connectionParameters?: { options?: string } };
      if (!connectionParameters) throw new TypeError("this version of pg does not show a connection's options, so it cannot join");
      this.#session = new Session((query) => apart(() => super.query(query)), connectionParameters.options);
      this.#sender = { types: typesOf(this), settings: () => this.#session.settings() };
      senders.set(this, this.#sender);
    }

    override query(...args: unknown[]): never {
      const call = readCall(args);
      const joined = JoinedTransaction.of(currentWork()) ?? this.#sender.begunIn;
      const own = !joined || !canJoin(this, joined) || this.#session.inTransaction ||
        (!this.#sender.begunIn && this.#session.isSetUp(call));
      if (own) return this.#own(call, args);
      return answer(call, joined.query(this.#sender, call, () => outside(call, () => this.#own(call, call.args)))) as never;
    }

    override end(...args: unknown[]): never {
      this.#sender.begunIn?.abandon(this.#sender);
      return super.end(...(args as [])) as never;
    }

    #own(call: Call, args: unknown[]): never {
      this.#session.note(call);
      return super.query(...(args as [string])) as never;
    }
  };
}

/** A cursor is no result to wait for. */
function outside(call: Call, query: () => unknown): unknown {
  return apart(() => (call.submittable ? void query() : query()));
}

function joiningPool(Base: typeof pg.Pool, Client: typeof pg.Client): typeof pg.Pool {
  return class Pool extends Base {
    readonly #clients = new WeakSet<object>();
    #model?: Promise<Model>;

    constructor(config?: pg.PoolConfig) {
      super({ ...config, Client: config?.Client ? joiningClient(config.Client as typeof pg.Client) : Client, ...hidden(config) });
      this.on("connect", (client) => this.#clients.add(client));
    }

    override connect(callback?: Connected): never {
      const joined = JoinedTransaction.of(currentWork());
      if (!joined || this.ending) return super.connect(callback!) as never;
      const connecting = this.#connectIn(joined);
      if (!callback) return connecting as never;
      connecting.then((client) => callback(undefined, client, (error) => client.release(error)),
        (error: Error) => callback(error, undefined, () => {}));
      return undefined as never;
    }

    /** A stand-in takes no connection. If it did, requests that hold one could starve those that hold a lock. */
    async #connectIn(joined: JoinedTransaction): Promise<pg.PoolClient> {
      const real = (): Promise<pg.PoolClient> => super.connect();
      // Such a listener may give each request its own tenant.
      const varies = this.listenerCount("acquire") > 0;
      const model = this.#clients.has(joined.client)
        ? { client: joined.client as pg.Client, settings: new Map() }
        : await (varies ? this.#learn(real) : (this.#model ??= this.#learn(real)));
      return canJoin(model.client, joined) ? standIn(model, joined, real) : real();
    }

    /** Only a real connection shows what the pool's listeners do to each. */
    async #learn(real: () => Promise<pg.PoolClient>): Promise<Model> {
      try {
        const client = await real();
        const settings = await senders.get(client)!.settings().finally(() => client.release());
        return { client, settings };
      } catch (error) {
        this.#model = undefined;
        throw error;
      }
    }
  };
}

/** The `options` of another pool hide their password from a spread. */
function hidden(config: pg.PoolConfig | undefined): pg.PoolConfig {
  return config && "password" in config ? { password: config.password } : {};
}

/** What the connections of a pool are like. */
interface Model {
  client: pg.Client;
  settings: Awaited<ReturnType<Sender["settings"]>>;
}

/** Looks like a connection of the pool, and belongs to one transaction for good. It takes a real one only after the commit. */
function standIn({ client, settings }: Model, joined: JoinedTransaction, connect: () => Promise<pg.PoolClient>): pg.PoolClient {
  const sender: Sender = { types: typesOf(client), settings: () => Promise.resolve(settings) };
  let real: Promise<pg.PoolClient> | undefined;
  let released = false;

  async function elsewhere(call: Call): Promise<unknown> {
    // Nobody else would give back a connection that is taken after the release.
    const single = released;
    const borrowed = await (single ? connect() : (real ??= connect()));
    try {
      return await outside(call, () => borrowed.query(...(call.args as [string])));
    } finally {
      if (single) borrowed.release();
    }
  }

  function query(...args: unknown[]): unknown {
    const call = readCall(args);
    return answer(call, joined.query(sender, call, () => elsewhere(call)));
  }

  function release(error?: Error | boolean): void {
    if (released) return;
    released = true;
    joined.abandon(sender);
    real?.then((borrowed) => borrowed.release(error), () => {});
  }

  const { host, port, user, database } = client;
  return Object.assign(new EventEmitter(), {
    host, port, user, database, query, release,
    end: () => Promise.resolve(release(true)),
    getTypeParser: sender.types.getTypeParser,
    escapeIdentifier: (text: string) => client.escapeIdentifier(text),
    escapeLiteral: (text: string) => client.escapeLiteral(text),
  }) as unknown as pg.PoolClient;
}
