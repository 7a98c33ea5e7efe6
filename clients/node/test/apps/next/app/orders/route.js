import { guard } from "idempotency-pg/fetch";
import { notFound, permanentRedirect, redirect } from "next/navigation";
import { createOrder, pool } from "../pool.js";

const endings = { redirect, permanentRedirect, notFound };
const options = { pool, scope: () => "alice" };

async function order({ mark, ending }) {
  endings[ending](`/receipts/${await createOrder(mark)};a`);
}

export const POST = guard((_db, { json }) => order(json), options);

export const PUT = guard.leased((lease, { json }) => lease.finish(() => order(json)), { ...options, lease: "10 minutes" });
