import { guard, idempotency } from "idempotency-pg/fetch";
import { notFound, permanentRedirect, redirect } from "next/navigation";
import { createOrder, pool } from "../pool.js";

const endings = { redirect, permanentRedirect, notFound };
const options = { pool, scope: () => "alice" };

async function order(db, { mark, ending }) {
  endings[ending](`/receipts/${await createOrder(db, mark)};a`);
}

export const POST = guard((db, { json }) => order(db, json), options);

export const PUT = guard.leased((lease, { json }) => lease.finish((db) => order(db, json)), { ...options, lease: "10 minutes" });

export const PATCH = idempotency(async (req) => order(pool, await req.json()), options);
