// A route that calls a provider and then writes its payment: with no guard, under our lease, and as a DBOS workflow.
import { randomUUID } from "node:crypto";
import express, { type RequestHandler } from "express";
import { guard } from "idempotency-pg/express";
import pg from "pg";
import { CONNECTIONS } from "../client/load.ts";
import type { Payment } from "../database.ts";
import { DRIVERS, INSERT, type Order, payOnPg, scope } from "./drivers.ts";

/** The provider answers at once, so that only the guard's cost is left. */
const charge = (): Promise<{ id: string }> => Promise.resolve({ id: randomUUID() });

function plain(): RequestHandler[] {
  const driver = DRIVERS["node-postgres"]!();
  return [express.json(), async (req, res) => {
    await charge();
    res.status(201).json(await driver.payInTransaction(req.body as Order));
  }];
}

/** It has a kind, because DBOS too stores the request, and can complete it after a crash. */
function idem(): RequestHandler[] {
  const pool = new pg.Pool({ max: CONNECTIONS, idleTimeoutMillis: 0 });
  return [guard.leased(async (lease, { json, res }) => {
    await lease.step("charge", charge);
    return lease.finish(async (db) => res.status(201).json(await payOnPg(db, json as Order)));
  }, { pool, scope, lease: "30 seconds", kind: "payment" })];
}

async function dbos(): Promise<RequestHandler[]> {
  const [{ DBOS }, { dataSource, launch }] = await Promise.all([import("@dbos-inc/dbos-sdk"), import("../client/dbos.ts")]);
  const { PGHOST, PGPORT, PGDATABASE, PGPASSWORD } = process.env;
  const url = `postgresql://postgres:${PGPASSWORD}@${PGHOST}:${PGPORT}/${PGDATABASE}`;
  const source = dataSource(url);
  const step = DBOS.registerStep(charge, { name: "charge" });
  const pay = source.registerTransaction(async ({ account, amount }: Order) => {
    const query = source.client.raw<{ rows: Payment[] }>(INSERT.replace(/\$\d/g, "?"), [account, amount]);
    return (await query.options({ name: "pay" })).rows[0];
  }, { name: "pay" });
  const call = await launch(url, async (_key, request) => {
    await step();
    return pay(request as Order);
  });
  return [express.json(), async (req, res) => res.status(201).json(await call(req.get("Idempotency-Key")!, req.body as Order))];
}

export const PROVIDER_ROUTES: Record<string, () => RequestHandler[] | Promise<RequestHandler[]>> = { plain, "C lease": idem, dbos };
