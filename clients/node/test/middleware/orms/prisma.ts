import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "../../prisma/generated/client.ts";
import { newPool, orm, PATIENCE_MS } from "../orm.ts";

const LEVELS = { "repeatable read": "RepeatableRead", "serializable": "Serializable" } as const;

const pool = newPool();
const prisma = new PrismaClient({ adapter: new PrismaPg(pool), transactionOptions: { maxWait: PATIENCE_MS, timeout: PATIENCE_MS } });
const write = (db: PrismaClient, mark: string) => db.work.create({ data: { mark }, select: { mark: true } });

export default orm<PrismaClient>({
  source: { pool },
  root: prisma,
  write,
  // Only this call takes several statements.
  sql: (db, text) => (text.includes(";") ? db.$executeRawUnsafe(text) : db.$queryRawUnsafe(text)),
  transaction: (db, body, level) => db.$transaction((tx) => body(tx as PrismaClient), { isolationLevel: level && LEVELS[level] }),
  savepoint: (db, body) => db.$transaction((tx) => body(tx as PrismaClient)),
  routes: {
    batch: { rows: ["", "-second"], run: (mark) => prisma.$transaction([write(prisma, mark), write(prisma, `${mark}-second`)]) },
  },
});
