// An Express route whose database is 1 ms away: plain, under our guard, and under a published middleware.
// Then a route that calls a provider, beside DBOS.
import { fileURLToPath } from "node:url";
import { startRedis, startServer, stopChildren } from "../children.ts";
import { withBothDatabases } from "../database.ts";
import { compare, LARGE, rateOver, resultOf, type Service, serviceVariables, toTable } from "../http/compare.ts";
import { databaseVariables, measureDelay, startDatabaseProxy, startProxy } from "../http/proxy.ts";
import type { Figure, Report, Target } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "Over HTTP";

const STACKS = ["node-postgres", "postgres.js"];
const STORES = ["postgres store", "redis store"];
const CONTENDERS = ["plain", "C", "portable", ...STORES];

const PROVIDER_STACK = "provider call";

/** The driver that most applications have. */
const HEADLINE_STACK = "node-postgres";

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
      STACKS.flatMap((stack) =>
        [...CONTENDERS, ...(stack === HEADLINE_STACK ? [LARGE] : [])].map((name) => startService(stack, name, env))),
    );
    const results = await compare(dbs, services, [database, redis], size);
    const delay = await measureDelay(dbs.c, database, size.countedRequests);
    await stopChildren();

    // Only now, because DBOS polls its database, which would count among the others' round trips.
    const proxy = await startDatabaseProxy();
    const providerServices = await Promise.all(
      ["plain", "C", "dbos"].map((contender) => startService(PROVIDER_STACK, contender, databaseVariables(proxy))),
    );
    results.push(...(await compare(dbs, providerServices, [proxy], size)));
    await stopChildren();

    const resultFor = (contender: string, stack = HEADLINE_STACK) => resultOf(results, stack, contender);
    const headline = (contender: string, peer: string): number[] => rateOver(results, HEADLINE_STACK, contender, peer);
    const rate = (stack: string, contender: string, peer: string, target?: Target): Figure => ({
      name: `New requests a second, ${contender} over ${peer}, ${stack}`,
      series: rateOver(results, stack, contender, peer),
      target,
      isInTable: peer === "plain",
    });
    const cpu = (contender: string, peer: string, bound: number): Figure => ({
      name: `Database CPU, ${contender} over ${peer}`,
      series: over(resultFor(contender).cpu, resultFor(peer).cpu),
      target: ["at most", bound],
    });
    const figuresOf = (stack: string): Figure[] => [
      ...["C", "portable"].map((edition): Figure => ({
        name: `Round trips added, ${edition}, ${stack}`,
        series: [resultFor(edition, stack).roundTrips - resultFor("plain", stack).roundTrips],
        target: ["at most", 0],
        decimals: 0,
        isInTable: true,
      })),
      rate(stack, "C", "plain", ["at least", 0.85]),
      ...STORES.map((store) => rate(stack, "C", store, ["above", 1])),
    ];

    return {
      tables: [toTable(results)],
      figures: [
        ...STACKS.flatMap(figuresOf),
        rate(HEADLINE_STACK, "portable", "plain", ["at least", 0.78]),
        rate(HEADLINE_STACK, "portable", "postgres store", ["at least", 1.2]),
        rate(HEADLINE_STACK, "portable", "redis store", ["above", 1]),
        rate(PROVIDER_STACK, "C", "dbos", ["at least", 2]),
        cpu("portable", "C", 1.5),
        cpu(LARGE, "portable", 3),
        { name: "What the proxy adds to a round trip, ms", series: delay },
      ],
      headlines: {
        httpOverPostgresStore: headline("C", "postgres store"),
        httpOverRedisStore: headline("C", "redis store"),
        httpOverPlain: headline("C", "plain"),
        portableHttpOverPostgresStore: headline("portable", "postgres store"),
        portableHttpOverRedisStore: headline("portable", "redis store"),
        portableHttpOverPlain: headline("portable", "plain"),
      },
    };
  });
}
