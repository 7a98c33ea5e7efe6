// A guarded payment with node-postgres.
import pg from "pg";

export interface Answer {
  outcome: "new" | "replay" | "in_progress" | "mismatch";
  response: unknown;
}

/** Takes one client, as from pool.connect(). A pool would spread the statements over several. */
export async function pay(client: pg.ClientBase, user: string, key: string, amount: number): Promise<Answer> {
  const scope = `pay:${user}`;
  await client.query("BEGIN");
  try {
    let result = await client.query<Answer>(
      "SELECT outcome, response FROM idem_begin($1, $2, scope => $3)",
      [key, JSON.stringify({ amount }), scope],
    );
    if (result.rows[0]!.outcome === "new") {
      const payment = await client.query<{ id: string }>(
        "INSERT INTO payments (user_id, amount) VALUES ($1, $2) RETURNING id",
        [user, amount],
      );
      result = await client.query<Answer>(
        "SELECT outcome, response FROM idem_finish($1, $2, scope => $3)",
        [key, JSON.stringify({ payment_id: payment.rows[0]!.id }), scope],
      );
    }
    await client.query("COMMIT");
    return result.rows[0]!;
  } catch (error) {
    await client.query("ROLLBACK");
    if (error instanceof pg.DatabaseError && error.code === "ID001") {
      return { outcome: "mismatch", response: null };
    }
    throw error;
  }
}
