// Prisma collects the findUnique calls and batch transactions of one tick, from whichever requests, and
// sends them in the context of the first. So each guarded work gets a turn of the event loop to itself.
import { setImmediate } from "node:timers/promises";
import { currentWork, type Work } from "../database/context.ts";
import type { Call } from "../drivers/pg-call.ts";
import { warn } from "../options.ts";

interface Operation {
  args: unknown;
  query: (args: unknown) => Promise<unknown>;
}

/** Has each work that has used the extension, with the turn that it is waiting for. */
const turns = new WeakMap<Work, Promise<void> | undefined>();

function turnOf(work: Work): Promise<void> {
  if (!turns.get(work)) turns.set(work, setImmediate().then(() => void turns.set(work, undefined)));
  return turns.get(work)!;
}

/** Only Prisma's adapter gives a query all of these members. */
export function warnOfPrismaBatches(work: Work, { args: [config] }: Call): void {
  if (turns.has(work) || typeof config !== "object" || !["name", "values", "rowMode", "types"].every((name) => name in config!)) return;
  warn("a Prisma client on a joining pool can run one request's queries in another's transaction: " +
    "extend it with $extends(joiningPrisma), from idempotency-pg/joining");
}

/**
 * An extension that a Prisma client on a joining pool needs, so that its batches never mix two requests.
 * @example
 * const prisma = new PrismaClient({ adapter: new PrismaPg(pool) }).$extends(joiningPrisma);
 */
export const joiningPrisma = {
  name: "idempotency-pg",
  query: {
    async $allOperations({ args, query }: Operation): Promise<unknown> {
      const work = currentWork();
      if (work) await turnOf(work);
      return query(args);
    },
  },
};
