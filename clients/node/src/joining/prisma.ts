// Prisma collects the findUnique calls and batch transactions of one tick, from whichever requests, and
// sends them in the context of the first. So each guarded work gets a turn of the event loop to itself.
import { setImmediate } from "node:timers/promises";
import { currentWork, type Work } from "../database/context.ts";

interface Operation {
  args: unknown;
  query: (args: unknown) => Promise<unknown>;
}

const turns = new WeakMap<Work, Promise<void>>();

function turnOf(work: Work): Promise<void> {
  if (!turns.has(work)) turns.set(work, setImmediate().then(() => void turns.delete(work)));
  return turns.get(work)!;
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
