// Prisma, through its interactive transactions.
import { type Connection, type Database, heldControl, hold, type Row } from "../database/connection.ts";
import type { Statement } from "../database/statements.ts";
import type { Gate } from "../database/gate.ts";
import { textOf, watchPrisma } from "./prisma-watch.ts";

/** What Prisma leaves out of the client that it passes to a transaction. */
type TransactionOf<Client> = Omit<Client, "$connect" | "$disconnect" | "$on" | "$use" | "$extends">;

interface Raw {
  $queryRawUnsafe(text: string, ...values: unknown[]): Promise<Row[]>;
}

interface Operation {
  model?: string;
  args: unknown;
  query: (args: unknown) => Promise<unknown>;
}

interface Prisma extends Raw {
  $extends(extension: { query: { $allOperations(operation: Operation): Promise<unknown> } }): Prisma;
  $transaction(body: (tx: Raw) => Promise<void>, options: { maxWait: number; timeout: number }): Promise<void>;
}

// The guard's timeoutMs takes the place of Prisma's limits of 2 and 5 seconds.
const NO_LIMIT_MS = 2 ** 31 - 1;

/**
 * Hands the guarded work a `tx` like that of `prisma.$transaction`.
 * @example
 * guard((tx) => createOrder(tx), { database: fromPrisma(prisma), scope });
 */
export function fromPrisma<Client extends { $extends: unknown; $transaction: unknown }>(
  prisma: Client,
): Database<TransactionOf<Client>> {
  if (typeof prisma?.$extends !== "function") throw new TypeError("expected a PrismaClient, not a transaction");
  watchPrisma(prisma);
  return { connect: () => connect(prisma as unknown as Prisma) as Promise<Connection<TransactionOf<Client>>> };
}

async function connect(prisma: Prisma): Promise<Connection<unknown>> {
  let gate: Gate | undefined;
  let ours: string | undefined;
  const gated = prisma.$extends({
    query: {
      $allOperations({ model, args, query }) {
        const text = model ? "" : textOf(args);
        return !gate || text === ours ? query(args) : gate.pass(text, () => query(args));
      },
    },
  });
  const held = await hold<Raw>((body) => gated.$transaction(body, { maxWait: NO_LIMIT_MS, timeout: NO_LIMIT_MS }));

  async function run({ text, values }: Statement): Promise<Row | undefined> {
    ours = text;
    return (await held.value.$queryRawUnsafe(text, ...values))[0];
  }

  return {
    ...heldControl(held, run),
    expose(given) {
      gate = given;
      return held.value;
    },
  };
}
