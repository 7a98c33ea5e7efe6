// One run of code whose writes must not commit by themselves, and the watcher that refuses them.
import { messageOf, TransactionMisuse } from "../errors.ts";
import { warn } from "../options.ts";
import { plain } from "./statements.ts";
import { currentContext, type Holder, inContext } from "./context.ts";
import type { TransactionOptions } from "./settings.ts";
import { writeIn } from "./sql-effects.ts";
import { type Commit, HAS_WRITTEN, LEVEL_OF_WRITER, type Watcher } from "./watcher.ts";

/** Only an error can stop a commit that is in the same round trip, and plain SQL cannot raise one by name. */
const NO_SUCH_SETTING = "idempotency.this_write_is_refused";
const FAIL_IF_WRITTEN = plain(`SELECT CASE WHEN ${HAS_WRITTEN} THEN pg_catalog.current_setting('${NO_SUCH_SETTING}') END AS wrote`);

const OTHER_CURES = "or use the middleware in place of this guard. If it is meant to commit by itself, wrap it in apart()";

/** What is wrong with a write, by the place of the code that made it. */
const COMPLAINTS = {
  transaction: `on another connection would commit without the key, so a retry could repeat it. Run it on the db that the work is given, ${OTHER_CURES}`,
  lease: `is outside the lease's steps and its finish, so a retry could repeat it. Move it into the writes of one of those, ${OTHER_CURES}`,
  nobody: "belongs to a request that has a key, but whose scope names nobody. Mount the middleware after authentication, " +
    "or give a route without a user a fixed scope, or name it in the option skip",
};

const warnedRoutes = new WeakSet<object>();

export class Work implements Watcher {
  readonly followsTransactions = false;
  running = true;
  /** Set once a write has been refused, even if the code caught that. */
  refused?: TransactionMisuse;

  constructor(private readonly options: TransactionOptions, readonly place: keyof typeof COMPLAINTS) {}

  get watching(): boolean {
    return this.running && this.options.otherConnections !== "allow";
  }

  run<T>(code: () => T): T {
    return inContext({ watcher: this, holder: this.options.holder }, code);
  }

  needsBegin(): boolean {
    return false;
  }

  async commit({ sql, send }: Commit): Promise<void> {
    const wrote = await send(this.options.otherConnections === "warn" ? LEVEL_OF_WRITER : FAIL_IF_WRITTEN).catch((error) => {
      if (!messageOf(error).includes(NO_SUCH_SETTING)) throw error;
      return true;
    });
    if (wrote) this.complain(writeIn(sql));
  }

  /** Here only the text can tell. */
  inDoubt(sql: string): void {
    const write = this.watching ? writeIn(sql) : undefined;
    if (write) this.complain(write);
  }

  private complain(write: string | undefined): void {
    const { otherConnections, route } = this.options;
    const message = `${write ? `the write "${write}"` : "a write"} ${COMPLAINTS[this.place]}`;
    if (otherConnections !== "warn") throw (this.refused ??= new TransactionMisuse(message));
    if (!route) return warn(message);
    if (!warnedRoutes.has(route)) process.emitWarning(message, "IdempotencyWarning");
    warnedRoutes.add(route);
  }
}

export function currentWork(): Work | undefined {
  const watcher = currentContext()?.watcher;
  return watcher && "place" in watcher ? (watcher as Work) : undefined;
}

export function insideTransaction(): boolean {
  const work = currentWork();
  return work?.place === "transaction" && work.running;
}

/** A holder that can neither give a step key nor spend, for the reason given. */
export function refusingHolder(reason: string): Holder {
  const refuse = (name: string) => () => Promise.reject(new TransactionMisuse(`${name}() ${reason}`));
  return { stepKey: refuse("providerKey"), spend: refuse("spend") };
}

export const WITHOUT_LEASE = refusingHolder("needs a lease, since this key rolls back with its transaction: " +
  "use the middleware, guard.leased or leased");

/** Runs the code of a lease, where each write outside `transact` counts as one on another connection. */
export async function withoutTransaction<T>(options: TransactionOptions, code: () => T | PromiseLike<T>): Promise<T> {
  const work = new Work(options, "lease");
  try {
    const value = await work.run(async () => code());
    if (work.refused) throw work.refused;
    return value;
  } catch (error) {
    throw work.refused ?? error;
  } finally {
    work.running = false;
  }
}
