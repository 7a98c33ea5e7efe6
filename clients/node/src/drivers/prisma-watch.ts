// Sees the queries of a Prisma client that bypass the transaction of fromPrisma. An extension cannot
// do that, because it makes a new client and leaves the application's as it is.
import { currentWork, type Work } from "../database/work.ts";
import { TransactionMisuse } from "../errors.ts";
import { wrap } from "./wrap.ts";

interface Request {
  action: string;
  modelName?: string;
  args: unknown;
  transaction?: { kind: string; id: unknown };
}

const VERBS: Record<string, string> = { create: "INSERT INTO", upsert: "INSERT INTO", update: "UPDATE", delete: "DELETE FROM" };

const LOCAL_SETTING = /^\s*SET\s+LOCAL\b|\bset_config\s*\(/i;

/** The batches of each work that do more than make local settings. */
const usefulBatches = new WeakMap<Work, Set<unknown>>();

/** A raw query is an array or has `text` where an extension gets it, and has `query` later on. */
export function textOf(args: unknown): string {
  const { text, query } = (args ?? {}) as { text?: string; query?: string };
  return Array.isArray(args) ? String(args[0]) : (text ?? query ?? "");
}

/** Every query of a client, and of those that extend it, passes this object just before Prisma batches it. */
function requestHandlerOf(prisma: object): object {
  const { _requestHandler: handler } = (prisma ?? {}) as { _requestHandler?: object };
  if (!handler) throw new TypeError("expected a PrismaClient of version 5, 6 or 7, whose requests the guard can see");
  return handler;
}

export function watchPrisma(prisma: object): void {
  wrap(requestHandlerOf(prisma), "request", (send, args) => {
    const work = currentWork();
    return work ? watched(work, args[0] as Request, () => send(args)) : send(args);
  });
}

async function watched(work: Work, { action, modelName, args, transaction }: Request, send: () => unknown): Promise<unknown> {
  const text = modelName ? `${VERBS[action.slice(0, 6)] ?? "TABLE"} ${modelName}` : textOf(args);
  work.inDoubt(text);
  if (transaction?.kind !== "batch" || work.place !== "transaction") return send();

  const useful = usefulBatches.get(work) ?? new Set();
  usefulBatches.set(work, useful);
  if (!LOCAL_SETTING.test(text)) useful.add(transaction.id);
  const result = await send();
  if (useful.has(transaction.id)) return result;
  // An extension has batched a setting with a query on `tx`, and Prisma has kept that query out of the batch.
  throw (work.refused ??= new TransactionMisuse("an extension of Prisma made a setting, such as a tenant, in a " +
    "transaction of its own, so the query on tx ran without it: use the middleware in place of fromPrisma"));
}
