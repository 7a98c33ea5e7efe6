// An Express route whose database is 1 ms away: plain, under our guard, and under a published middleware.
// Then a route that calls a provider, beside DBOS.
import { fileURLToPath } from "node:url";
import { startRedis, startServer, stopChildren } from "../children.ts";
import { withDatabase } from "../database.ts";
import { compare, rateOver, resultOf, type Service, toTable } from "../http/compare.ts";
import { databaseVariables, measureDelay, startDatabaseProxy, startProxy } from "../http/proxy.ts";
import type { Figure, Report } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";

export const title = "Over HTTP";

const STACKS = ["node-postgres", "postgres.js"];
const STORES = ["postgres store", "redis store"];
const CONTENDERS = ["plain", "idem", ...STORES];

const PROVIDER_STACK = "provider call";

/** The driver that most applications have. */
const HEADLINE_STACK = "node-postgres";

async function startService(stack: string, contender: string, env: NodeJS.ProcessEnv): Promise<Service> {
  const program = fileURLToPath(new URL("../http/service.ts", import.meta.url));
  const command = [process.execPath, ...process.execArgv, program, stack, contender];
  return { stack, contender, socket: await startServer(`${stack} ${contender}`, (path) => [...command, path], env) };
}

export function run({ http: size }: Sizes): Promise<Report> {
  return withDatabase(["middleware.sql"], async (db) => {
    const database = await startDatabaseProxy();
    const redis = await startProxy(await startRedis("middleware"));
    const env = { ...databaseVariables(database), REDIS_URL: `redis://127.0.0.1:${redis.port}` };
    const services = await Promise.all(
      STACKS.flatMap((stack) => CONTENDERS.map((contender) => startService(stack, contender, env))),
    );
    const results = await compare(db, services, [database, redis], size);
    const delay = await measureDelay(db, database, size.countedRequests);
    await stopChildren();

    // Only now, because DBOS polls its database, which would count among the others' round trips.
    const proxy = await startDatabaseProxy();
    const providerServices = await Promise.all(
      ["plain", "idem", "dbos"].map((contender) => startService(PROVIDER_STACK, contender, databaseVariables(proxy))),
    );
    results.push(...(await compare(db, providerServices, [proxy], size)));
    await stopChildren();

    const idemOver = (stack: string, peer: string): number[] => rateOver(results, stack, "idem", peer);
    const figuresOf = (stack: string): Figure[] => [
      {
        name: `Round trips added, ${stack}`,
        series: [resultOf(results, stack, "idem").roundTrips - resultOf(results, stack, "plain").roundTrips],
        target: ["at most", 0],
        decimals: 0,
        isInTable: true,
      },
      {
        name: `idem over plain, ${stack}`,
        series: idemOver(stack, "plain"),
        target: ["at least", 0.85],
        isInTable: true,
      },
      ...STORES.map(
        (store): Figure => ({
          name: `New requests a second, idem over ${store}, ${stack}`,
          series: idemOver(stack, store),
          target: ["above", 1],
        }),
      ),
    ];

    return {
      tables: [toTable(results)],
      figures: [
        ...STACKS.flatMap(figuresOf),
        {
          name: `New requests a second, idem over dbos, ${PROVIDER_STACK}`,
          series: idemOver(PROVIDER_STACK, "dbos"),
          target: ["at least", 2],
        },
        { name: "What the proxy adds to a round trip, ms", series: delay },
      ],
      headlines: {
        httpOverPostgresStore: idemOver(HEADLINE_STACK, "postgres store"),
        httpOverRedisStore: idemOver(HEADLINE_STACK, "redis store"),
        httpOverPlain: idemOver(HEADLINE_STACK, "plain"),
      },
    };
  });
}
