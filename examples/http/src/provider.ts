// Stands in for a payment provider, so that the example needs no account. Like a real one, it commits
// whatever becomes of its caller, and answers a repeated key with the first charge.
import { apart } from "idempotency-pg";
import pg from "pg";

const CARD_LIMIT = 1_000_000;

const books = new pg.Pool().on("error", () => {});

/** Returns the charge's id, or null if the card is declined. */
export async function chargeCard(amount: number, idempotencyKey: string): Promise<string | null> {
  if (amount > CARD_LIMIT) return null;
  const { rows } = await apart(() => books.query<{ id: string }>(
    `INSERT INTO provider_charges AS first (idempotency_key, amount) VALUES ($1, $2)
     ON CONFLICT (idempotency_key) DO UPDATE SET id = first.id RETURNING id`,
    [idempotencyKey, amount],
  ));
  return rows[0]!.id;
}
