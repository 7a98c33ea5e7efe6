// Prisma collects the findUnique calls and batch transactions of one tick, from whichever requests, and
// sends them in the context of the first. So each guarded work gets a turn of the event loop to itself.
import { setImmediate } from "node:timers/promises";
import { currentWork, type Work } from "../database/context.ts";
import type { Call } from "../drivers/pg-call.ts";
import { requestHandlerOf } from "../drivers/prisma-watch.ts";
import { wrap } from "../drivers/wrap.ts";
import { warn } from "../options.ts";

/** Has each work that has made a request, with the turn that it is waiting for. */
const turns = new WeakMap<Work, Promise<void> | undefined>();

function turnOf(work: Work): Promise<void> {
  if (!turns.get(work)) turns.set(work, setImmediate().then(() => void turns.set(work, undefined)));
  return turns.get(work)!;
}

/**
 * Keeps the batches of a Prisma client on a joining pool from mixing two requests. It returns the
 * same client, so a class that extends PrismaClient can call it on `this`.
 * @example
 * const prisma = joiningPrisma(new PrismaClient({ adapter: new PrismaPg(pool) }));
 */
export function joiningPrisma<Client extends { $extends: unknown }>(prisma: Client): Client {
  const handler = requestHandlerOf(prisma);
  if ((prisma as { _engine?: { name?: string } })._engine?.name !== "ClientEngine") {
    throw new TypeError("Prisma's Rust engine hides which request a query belongs to, so it cannot join. " +
      'Use Prisma 7, or engineType = "client" in 6.16 and later, or else fromPrisma');
  }
  wrap(handler, "request", (send, args) => {
    const work = currentWork();
    return work ? turnOf(work).then(() => send(args)) : send(args);
  }, "turns");
  return prisma;
}

/** Only Prisma's adapter gives a query all of these members. */
export function warnOfPrismaBatches(work: Work, { args: [config] }: Call): void {
  if (turns.has(work) || typeof config !== "object" || !["values", "rowMode", "types"].every((name) => name in config!)) return;
  warn("a Prisma client on a joining pool can run one request's queries in another's transaction: " +
    "pass it to joiningPrisma(), from idempotency-pg/joining");
}
