// The handle on a delay_proxy.c, which tools/bench.sh has compiled into the cluster's folder.
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import pg from "pg";
import { startChild } from "../children.ts";
import { DATABASE, socketDirectory } from "../database.ts";
import { secondsOf, takeTurns } from "../rounds.ts";
import { minus } from "../statistics.ts";

const DELAY_MICROSECONDS = 1_000;

export interface Proxy {
  port: number;
  roundTrips(): Promise<number>;
}

export async function startProxy(socket: string): Promise<Proxy> {
  const child = startChild([join(socketDirectory(), "delay_proxy"), socket, String(DELAY_MICROSECONDS)]);
  const lines = createInterface(child.stdout);
  const readNumber = async (): Promise<number> => Number(await once(lines, "line"));

  return {
    port: await readNumber(),
    roundTrips() {
      child.stdin.write("?");
      return readNumber();
    },
  };
}

export function startDatabaseProxy(): Promise<Proxy> {
  return startProxy(join(socketDirectory(), `.s.PGSQL.${process.env.PGPORT}`));
}

/** The environment that sends a driver through the proxy. */
export function databaseVariables({ port }: Proxy): NodeJS.ProcessEnv {
  return { PGHOST: "127.0.0.1", PGPORT: String(port) };
}

/** The milliseconds that the proxy really adds to a round trip. */
export async function measureDelay(db: pg.Client, { port }: Proxy, rounds: number): Promise<number[]> {
  const clients = { near: db, far: new pg.Client({ host: "127.0.0.1", port, database: DATABASE }) };
  await clients.far.connect();
  const { near, far } = await takeTurns("timing the proxy", rounds, ["near", "far"], (name) =>
    secondsOf(() => clients[name].query("SELECT")),
  );
  await clients.far.end();
  return minus(far, near).map((seconds) => seconds * 1000);
}
