// A program written against release 0.3.0 of the Node.js package. It runs on later ones unchanged.
import express from "express";
import { install, leased, once } from "idempotency-pg";
import { guard, sendProblem } from "idempotency-pg/express";
import pg from "pg";

const pool = new pg.Pool();
const pay = async (db, key) => (await db.query("INSERT INTO payments (key) VALUES ($1) RETURNING id", [key])).rows[0];
const app = express();

app.post("/orders", guard(async (db, { json }) => Response.json(await pay(db, json.key), { status: 201 }),
  { pool, scope: () => "alice" }));

app.post("/once/:key", async ({ params: { key } }, res) => {
  await once(pool, { scope: "node", key }, (db) => pay(db, key));
  res.json(null);
});

// With ?fail it stops after its checkpoint.
app.post("/leased/:key", async ({ params: { key }, query }, res) => {
  const { result } = await leased(pool, { scope: "node", key, lease: "1 hour" }, async (lease) => {
    if (!lease.checkpoint) await lease.save({ failed: "fail" in query });
    if ("fail" in query) throw new Error("told to fail");
    return lease.finish(async (db) => (await pay(db, key)) && lease.checkpoint);
  });
  res.json(result);
});

app.post("/install", async (req, res) => {
  await install(pool);
  res.json(null);
});

app.use(sendProblem).listen(Number(process.argv[2]), "127.0.0.1");
