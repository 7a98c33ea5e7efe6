// An Express route whose database is 1 ms away: plain, under our middleware, under a route's guard, and
// under a published middleware. Then a route that calls a provider, beside DBOS.
import { fileURLToPath } from "node:url";
import { startRedis, startServer, stopChildren } from "../children.ts";
import { withBothDatabases } from "../database.ts";
import { compare, LARGE, rateOver, resultOf, roundTripsAdded, type Service, serviceVariables, toTable } from "../http/compare.ts";
import { databaseVariables, measureDelay, startDatabaseProxy, startProxy } from "../http/proxy.ts";
import { toHeadlines } from "../output/headlines.ts";
import type { Figure, Report, Target } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "Over HTTP";

const MIDDLEWARES = ["C middleware", "portable middleware"];
const GUARDS = ["C guard", "portable guard"];
const STORES = ["postgres store", "redis store"];

/** The driver that most applications have. */
const MAIN_STACK = "node-postgres";
const PROVIDER_STACK = "provider call";

const CONTENDERS = {
  [MAIN_STACK]: ["plain", ...MIDDLEWARES, ...GUARDS, ...STORES, ...["plain", "portable middleware", "portable guard"].map((name) => name + LARGE)],
  "postgres.js": ["plain", ...MIDDLEWARES, ...GUARDS],
};

async function startService(stack: string, contender: string, env: NodeJS.ProcessEnv): Promise<Service> {
  const program = fileURLToPath(new URL("../http/service.ts", import.meta.url));
  const command = [process.execPath, ...process.execArgv, program, stack, contender];
  const variables = { ...env, ...serviceVariables(stack, contender) };
  return { stack, contender, socket: await startServer(`${stack} ${contender}`, (path) => [...command, path], variables) };
}

export function run({ http: size }: Sizes): Promise<Report> {
  return withBothDatabases(["middleware.sql"], async (dbs) => {
    const database = await startDatabaseProxy();
    const redis = await startProxy(await startRedis("middleware"));
    const env = { ...databaseVariables(database), REDIS_URL: `redis://127.0.0.1:${redis.port}` };
    const services = await Promise.all(
      Object.entries(CONTENDERS).flatMap(([stack, names]) => names.map((name) => startService(stack, name, env))),
    );
    const results = await compare(dbs, services, [database, redis], size);
    const delay = await measureDelay(dbs.c, database, size.countedRequests);
    await stopChildren();

    // Only now, because DBOS polls its database, which would count among the others' round trips.
    const proxy = await startDatabaseProxy();
    const providerServices = await Promise.all(
      ["plain", "C lease", "dbos"].map((contender) => startService(PROVIDER_STACK, contender, databaseVariables(proxy))),
    );
    results.push(...(await compare(dbs, providerServices, [proxy], size)));
    await stopChildren();

    const rate = (contender: string, peer: string, target?: Target, stack = MAIN_STACK): Figure => ({
      name: `New requests a second, ${contender} over ${peer}, ${stack}`,
      series: rateOver(results, stack, contender, peer),
      target,
      isInTable: peer === "plain",
    });
    const cpu = (contender: string, peer: string, bound: number): Figure => ({
      name: `Database CPU, ${contender} over ${peer}`,
      series: over(resultOf(results, MAIN_STACK, contender).cpu, resultOf(results, MAIN_STACK, peer).cpu),
      target: ["at most", bound],
    });

    return {
      tables: [toTable(results)],
      figures: [
        ...Object.keys(CONTENDERS).flatMap((stack) => [
          ...MIDDLEWARES.map((name) => roundTripsAdded(results, stack, name, 2)),
          ...GUARDS.map((name) => roundTripsAdded(results, stack, name, 0)),
        ]),
        rate("C middleware", "postgres store", ["at least", 0.9]),
        rate("portable middleware", "postgres store", ["at least", 0.6]),
        rate("C guard", "plain", ["at least", 0.76]),
        rate("C guard", "plain", ["at least", 0.69], "postgres.js"),
        ...STORES.map((store) => rate("C guard", store, ["above", 1])),
        rate("portable guard", "postgres store", ["at least", 1]),
        rate("portable guard", "redis store"),
        rate("C lease", "dbos", ["at least", 2], PROVIDER_STACK),
        cpu("portable guard", "C guard", 1.85),
        cpu("portable middleware", "portable guard", 1.7),
        ...["portable middleware", "portable guard"].map((name) => cpu(name + LARGE, name, 3)),
        { name: "What the proxy adds to a round trip, ms", series: delay },
      ],
      headlines: toHeadlines((contender, peer) => rateOver(results, MAIN_STACK, contender, peer)),
    };
  });
}
