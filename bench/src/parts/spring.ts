// A Spring Boot route whose database is 1 ms away: without the starter, and with it.
import assert from "node:assert/strict";
import { startServer, stopChildren } from "../children.ts";
import { CONNECTIONS } from "../client/load.ts";
import { withBothDatabases } from "../database.ts";
import { compare, resultOf, type Service, serviceVariables, toTable } from "../http/compare.ts";
import { type Proxy, startDatabaseProxy } from "../http/proxy.ts";
import type { Report } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";

export const title = "Spring Boot";

const STACK = "Spring Boot";
const GUARDED = ["C middleware", "portable middleware"];

/** The lease, the spend and the stored response. */
const MOST_ROUND_TRIPS_ADDED = 3;

/** The JVM compiles for much longer than Node.js does. */
const LONGER_WARM_UP = 5;

async function startService(contender: string, database: Proxy): Promise<Service> {
  const classPath = process.env.BENCH_CLASS_PATH;
  assert(classPath, "start with ./run bench");
  const properties = {
    "spring.datasource.url": `jdbc:postgresql://127.0.0.1:${database.port}/\${PGDATABASE}?sslmode=disable`,
    "spring.datasource.username": "${PGUSER}",
    "spring.datasource.password": "${PGPASSWORD}",
    "spring.datasource.hikari.data-source-properties.ApplicationName": "${PGAPPNAME}",
    "spring.datasource.hikari.maximum-pool-size": CONNECTIONS,
    "server.tomcat.keep-alive-timeout": "1h",
    "server.tomcat.max-keep-alive-requests": -1,
    "logging.level.root": "warn",
    "idempotency.enabled": contender !== "plain",
    "idempotency.anonymous-scope": "shop",
    "idempotency.pool-size": CONNECTIONS,
  };
  const command = (socket: string): string[] => [
    // Hikari would test a connection that was idle during another contender's turn.
    ...["java", "-XX:+UseSerialGC", "-Dcom.zaxxer.hikari.aliveBypassWindowMs=3600000"],
    ...["-cp", classPath, "bench.PaymentService", `--bench.socket=${socket}`],
    ...Object.entries(properties).map(([name, value]) => `--${name}=${value}`),
  ];
  return { stack: STACK, contender, socket: await startServer(`spring-${contender}`, command, serviceVariables(STACK, contender)) };
}

export function run({ http: size }: Sizes): Promise<Report> {
  return withBothDatabases([], async (dbs) => {
    const database = await startDatabaseProxy();
    const services = [];
    for (const contender of ["plain", ...GUARDED]) services.push(await startService(contender, database));
    const results = await compare(dbs, services, [database], { ...size, warmUpSeconds: size.warmUpSeconds * LONGER_WARM_UP });
    await stopChildren();

    for (const contender of GUARDED) {
      const added = resultOf(results, STACK, contender).roundTrips - resultOf(results, STACK, "plain").roundTrips;
      assert(added <= MOST_ROUND_TRIPS_ADDED, `the ${contender} adds ${added} round trips`);
    }
    return { tables: [toTable(results)], figures: [] };
  });
}
