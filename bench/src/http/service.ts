// service.ts STACK CONTENDER SOCKET: one contender's Express service, in a process of its own.
import express, { type Request, type RequestHandler } from "express";
import { keepBody } from "idempotency-pg/express";
import type { Payment } from "../database.ts";
import { DRIVERS, type Order } from "./drivers.ts";
import { PROVIDER_ROUTES } from "./provider-route.ts";

const [stack, contender, socket] = process.argv.slice(2) as [string, string, string];

async function route(): Promise<RequestHandler[]> {
  if (stack === "provider call") return PROVIDER_ROUTES[contender]!();

  const driver = DRIVERS[stack]!();
  const pay = (req: Request): Promise<Payment> => driver.payInTransaction(req.body as Order);
  const plain: RequestHandler = async (req, res) => res.status(201).json(await pay(req));
  if (contender.includes("plain")) return [express.json(), plain];
  if (contender.includes("middleware")) return [keepBody(), express.json(), driver.middleware(), plain];
  if (contender.includes("guard")) return [driver.guardedRoute()];

  const { connectPostgresStore, connectRedisStore, guardWithPeer } = await import("./peer.ts");
  const store = contender === "redis store" ? await connectRedisStore() : connectPostgresStore();
  return [express.json(), guardWithPeer(store, pay)];
}

const server = express().post("/payments", await route()).listen(socket);
// Never close an idle connection.
server.keepAliveTimeout = 0;
