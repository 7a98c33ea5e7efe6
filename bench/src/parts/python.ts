// A Django view and a FastAPI route whose database is 1 ms away: plain, under our middleware, and under our decorator.
import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { startServer, stopChildren } from "../children.ts";
import { CONNECTIONS } from "../client/load.ts";
import { withBothDatabases } from "../database.ts";
import { compare, rateOver, roundTripsAdded, type Service, serviceVariables, toTable } from "../http/compare.ts";
import { databaseVariables, startDatabaseProxy } from "../http/proxy.ts";
import type { Figure, Report } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";

export const title = "Django and FastAPI";

const FOLDER = fileURLToPath(new URL("../../python", import.meta.url));

const MIDDLEWARES = ["C middleware", "portable middleware"];
const GUARDS = ["C guard", "portable guard"];

/** The rate of a route's guard on the C edition over that of a plain transaction. */
const TARGETS: Record<string, number> = { Django: 0.8, FastAPI: 0.55 };

const SERVERS: Record<string, (socket: string) => string[]> = {
  Django: (socket) => [
    ...["gunicorn", "django_service:application", "--chdir", FOLDER, "--bind", `unix:${socket}`],
    ...["--threads", String(CONNECTIONS), "--keep-alive", "3600", "--timeout", "0"],
    ...["--no-control-socket", "--log-level", "warning"],
  ],
  FastAPI: (socket) => [
    ...["uvicorn", "fastapi_service:app", "--app-dir", FOLDER, "--uds", socket],
    ...["--timeout-keep-alive", "3600", "--log-level", "warning"],
  ],
};

async function startService(stack: string, contender: string, variables: NodeJS.ProcessEnv): Promise<Service> {
  const python = process.env.BENCH_PYTHON;
  assert(python, "start with ./run bench");
  const command = (socket: string): string[] => [python, "-m", ...SERVERS[stack]!(socket)];
  const env = {
    ...variables,
    ...serviceVariables(stack, contender),
    BENCH_CONTENDER: contender.split(" ").at(-1),
    BENCH_CONNECTIONS: String(CONNECTIONS),
  };
  return { stack, contender, socket: await startServer(`${stack}-${contender}`, command, env) };
}

export function run({ http: size }: Sizes): Promise<Report> {
  return withBothDatabases([], async (dbs) => {
    const stacks = Object.keys(SERVERS);
    const database = await startDatabaseProxy();
    const variables = databaseVariables(database);
    const services = await Promise.all(
      stacks.flatMap((stack) => ["plain", ...MIDDLEWARES, ...GUARDS].map((name) => startService(stack, name, variables))),
    );
    // Python has no compiler to warm up.
    const results = await compare(dbs, services, [database], { ...size, warmUpSeconds: size.warmUpSeconds / 8 });
    await stopChildren();

    return {
      tables: [toTable(results)],
      figures: stacks.flatMap((stack): Figure[] => [
        ...MIDDLEWARES.map((name) => roundTripsAdded(results, stack, name, 3)),
        {
          name: `C guard over plain, ${stack}`,
          series: rateOver(results, stack, "C guard", "plain"),
          target: ["at least", TARGETS[stack]!],
          isInTable: true,
        },
      ]),
    };
  });
}
