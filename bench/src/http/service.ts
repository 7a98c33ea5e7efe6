// service.ts STACK CONTENDER SOCKET: one contender's Express service, in a process of its own.
import express, { type Request, type RequestHandler } from "express";
import type { Payment } from "../database.ts";
import { DRIVERS, type Order } from "./drivers.ts";
import { PROVIDER_ROUTES } from "./provider-route.ts";

const [stack, contender, socket] = process.argv.slice(2) as [string, string, string];

async function route(): Promise<RequestHandler[]> {
  if (stack === "provider call") return PROVIDER_ROUTES[contender]!();

  const driver = DRIVERS[stack]!();
  const pay = (req: Request): Promise<Payment> => driver.payInTransaction(req.body as Order);
  if (contender === "C" || contender.startsWith("portable")) return [driver.guardedRoute()];
  if (contender === "plain") return [express.json(), async (req, res) => res.status(201).json(await pay(req))];

  const { connectPostgresStore, connectRedisStore, guardWithMiddleware } = await import("./middleware.ts");
  const store = contender === "redis store" ? await connectRedisStore() : connectPostgresStore();
  return [express.json(), guardWithMiddleware(store, pay)];
}

const server = express().post("/payments", await route()).listen(socket);
// Never close an idle connection.
server.keepAliveTimeout = 0;
