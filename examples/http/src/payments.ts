// The work itself. Nothing here knows about retries.
import type { RouteHandler } from "idempotency-pg";
import { type Handler, Problem, problemResponse } from "idempotency-pg/express";
import { chargeCard } from "./provider.ts";

/** It uses neither `req` nor `res`, so the job can run it when the client is gone. */
export const pay: RouteHandler = async (lease, { json, scope }) => {
  const { amount, description } = readPayment(json);
  const charge = await lease.step("charge", (idempotencyKey) => chargeCard(amount, idempotencyKey));
  if (charge === null) return problemResponse(402, "The card was declined.");

  return lease.finish(async (db) => {
    const { rows } = await db.query<{ id: string }>(
      "INSERT INTO payments (account, amount, description, charge) VALUES ($1, $2, $3, $4) RETURNING id",
      [scope, amount, JSON.stringify(description), charge],
    );
    return Response.json({ id: rows[0]!.id, amount, description, charge }, { status: 201 });
  });
};

/** All its work is in the database, so it needs no lease. */
export const attachReceipt: Handler = async (db, { req, scope, body }) => {
  const id = String(req.params.id);
  const { rows: [receipt] } = await db.query<object>(
    `INSERT INTO receipts (payment, content) SELECT id, $3 FROM payments WHERE id = $1 AND account = $2
     RETURNING id, length(content) AS bytes`,
    [/^\d{1,18}$/.test(id) ? id : null, scope, body],
  );
  if (!receipt) throw new Problem(404, "There is no such payment.");
  return Response.json(receipt, { status: 201 });
};

export function readPayment(json: unknown): { amount: number; description: string } {
  if (json === undefined) throw new Problem(415, "Send a body of the type application/json.");
  const { amount, description = "" } = (json ?? {}) as { amount?: unknown; description?: unknown };
  if (typeof amount !== "number" || !Number.isSafeInteger(amount) || amount <= 0) {
    throw new Problem(400, "The amount must be a whole number of cents, from 1 to 2^53 - 1.");
  }
  if (typeof description !== "string") throw new Problem(400, "The description must be a string.");
  return { amount, description };
}
