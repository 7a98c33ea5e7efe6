import pg from "pg";

export const pool = new pg.Pool();

export async function createOrder(db, mark) {
  return (await db.query("INSERT INTO work (mark) VALUES ($1) RETURNING id", [mark])).rows[0].id;
}
