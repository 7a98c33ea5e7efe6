// The service. It reads PORT, KEY_TTL, LEASE_SECONDS, REDIS and the PG* variables of libpq.
import type { AddressInfo } from "node:net";
import express from "express";
import { completeAbandoned } from "idempotency-pg";
import { guard, keepBody, type Options, Problem, sendProblem } from "idempotency-pg/express";
import { redisCache } from "idempotency-pg/redis";
import pg from "pg";
import { attachReceipt, pay, readPayment } from "./payments.ts";

const pool = new pg.Pool({ connectionTimeoutMillis: 30_000 });
pool.on("error", (error) => console.error(`PostgreSQL: ${error.message}`));

const authenticate: express.RequestHandler = async (req, res, next) => {
  const token = /^Bearer +(\S+)$/i.exec(req.get("Authorization") ?? "")?.[1] ?? "";
  const { rows: [account] } = await pool.query<{ name: string }>(
    "SELECT name FROM accounts WHERE token_hash = sha256($1)",
    [Buffer.from(token)],
  );
  if (!account) throw new Problem(401, "Send a valid bearer token.", { "WWW-Authenticate": "Bearer" });
  res.locals.user = account.name;
  next();
};

// A lease keeps its request even after a refusal. So we refuse before the guard, and the client can
// correct its request and keep its key.
const validate: express.RequestHandler = (req, _res, next) => {
  readPayment(req.body);
  next();
};

const options: Options = {
  pool,
  scope: (_req, res) => res.locals.user as string,
  ttl: process.env.KEY_TTL,
  cache: process.env.REDIS ? redisCache(process.env.REDIS) : undefined,
};

const leaseSeconds = Number(process.env.LEASE_SECONDS ?? 30);
const payment = { kind: "payment", lease: `${leaseSeconds} seconds` };

// Completes the payments whose service died and whose client never came back.
setInterval(() => void completeAbandoned(pool, payment, pay).catch(console.error), leaseSeconds * 1000);

const app = express().disable("x-powered-by");
app.use(keepBody(), authenticate);
app.post("/payments", express.json(), validate, guard.leased(pay, { ...options, ...payment }));
app.post("/payments/:id/receipts", guard(attachReceipt, options));
app.get("/payments", async (_req, res) => {
  const { rows } = await pool.query<{ amount: string }>(
    "SELECT id, amount, description, charge FROM payments WHERE account = $1 ORDER BY id DESC LIMIT 100",
    [res.locals.user],
  );
  res.json(rows.map((row) => ({ ...row, amount: Number(row.amount) })));
});
app.use(() => {
  throw new Problem(404, "There is no such route.");
});
app.use(sendProblem);

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", (error) => {
  if (error) {
    console.error(`${error.message}. Set PORT to a free port.`);
    process.exit(1);
  }
  console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
