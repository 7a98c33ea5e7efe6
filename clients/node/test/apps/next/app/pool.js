import { joining } from "idempotency-pg/joining";
import pg from "pg";

export const pool = new (joining(pg).Pool)();

export async function createOrder(mark) {
  return (await pool.query("INSERT INTO work (mark) VALUES ($1) RETURNING id", [mark])).rows[0].id;
}
