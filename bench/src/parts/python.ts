// A Django view and a FastAPI route whose database is 1 ms away: plain, and under our decorator.
import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { startServer, stopChildren } from "../children.ts";
import { CONNECTIONS } from "../client/load.ts";
import { withBothDatabases } from "../database.ts";
import { compare, rateOver, type Service, serviceVariables, toTable } from "../http/compare.ts";
import { databaseVariables, startDatabaseProxy } from "../http/proxy.ts";
import type { Figure, Report } from "../output/report.ts";
import type { Sizes } from "../sizes.ts";

export const title = "Django and FastAPI";

const FOLDER = fileURLToPath(new URL("../../python", import.meta.url));

/** Each edition's rate over that of a plain transaction. */
const TARGETS = { C: 0.8, portable: 0.75 };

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
    BENCH_CONTENDER: contender === "plain" ? "plain" : "idem",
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
      stacks.flatMap((stack) => ["plain", ...Object.keys(TARGETS)].map((name) => startService(stack, name, variables))),
    );
    const results = await compare(dbs, services, [database], size);
    await stopChildren();

    return {
      tables: [toTable(results)],
      figures: stacks.flatMap((stack) => Object.entries(TARGETS).map(([edition, bound]): Figure => ({
        name: `${edition} over plain, ${stack}`,
        series: rateOver(results, stack, edition, "plain"),
        target: ["at least", bound],
        isInTable: true,
      }))),
    };
  });
}
