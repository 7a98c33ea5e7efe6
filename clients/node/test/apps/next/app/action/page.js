import { once } from "idempotency-pg";
import { redirect } from "next/navigation";
import { createElement } from "react";
import { createOrder, pool } from "../pool.js";

async function buy(form) {
  "use server";
  await once(pool, { scope: "alice", key: form.get("key"), request: form }, async (db) => {
    await createOrder(db, form.get("mark"));
    redirect("/receipt");
  });
  redirect("/repeated");
}

export default function Page() {
  return createElement("form", { action: buy });
}
