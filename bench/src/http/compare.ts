// Sends the same payments to several HTTP services, which take turns.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { Client } from "undici";
import { after, type Caller, CONNECTIONS, type Load, sendFresh } from "../client/load.ts";
import { DATABASES, type Edition, expectPayments, type Payment, REQUEST } from "../database.ts";
import { format, latencyCells, withSpread } from "../output/format.ts";
import type { Figure } from "../output/report.ts";
import { takeTurns, waitUntil } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { median, over } from "../statistics.ts";
import { withDatabaseCpu } from "./cpu.ts";
import type { Proxy } from "./proxy.ts";

/** A server for POST /payments. Each stack has a contender "plain", which has no guard. */
export interface Service {
  stack: string;
  contender: string;
  socket: string;
}

export interface Result extends Service {
  /** New requests a second, in each round. */
  rates: number[];
  latencies: number[];
  /** With one caller, when no request queues for a core. */
  loneLatencies: number[];
  /** Of one new request, to the database and to Redis together. */
  roundTrips: number;
  /** The database's microseconds for a new request, in each round. */
  cpu: number[];
}

type Size = Sizes["http"];

/** A contender whose name ends in this gets a large request. */
export const LARGE = ", 1,000 lines";

const LINES = Array.from({ length: 1_000 }, (_, n) => ({ sku: `item-${n}`, quantity: 1 + (n % 5), price: 19.99 + n }));

function editionOf(contender: string): Edition {
  return contender.startsWith("portable") ? "portable" : "c";
}

/** The contender that gets the same requests, and has no guard. */
function plainOf(contender: string): string {
  return contender.endsWith(LARGE) ? `plain${LARGE}` : "plain";
}

function nameOf(stack: string, contender: string): string {
  return `${contender} on ${stack}`;
}

/** The environment that gives a service its database, and names its connections. */
export function serviceVariables(stack: string, contender: string): NodeJS.ProcessEnv {
  return { PGDATABASE: DATABASES[editionOf(contender)], PGAPPNAME: nameOf(stack, contender) };
}

/** Long enough for a middleware to store a response that it has already sent. */
const PAUSE_MS = 10;

/** The connection stays open while the other contenders have their turns. */
function connectTo({ socket }: Service): Client {
  return new Client("http://localhost", { socketPath: socket, keepAliveTimeout: 600_000 });
}

async function post(connection: Client, key: string, request: object): Promise<{ status: number; text: string }> {
  const { statusCode, body } = await connection.request({
    method: "POST",
    path: "/payments",
    headers: { "content-type": "application/json", "idempotency-key": `"${key}"` },
    body: JSON.stringify(request),
  });
  return { status: statusCode, text: await body.text() };
}

function callerOn(connection: Client, { contender }: Service): Caller {
  return async (key, request) => {
    const { status, text } = await post(connection, key, contender.endsWith(LARGE) ? { ...request, lines: LINES } : request);
    assert(status === 201, `a payment got status ${status}: ${text}`);
    return JSON.parse(text) as Payment;
  };
}

/** Shows that a contender really guards: a retry, once it is no longer "in progress", gets the first answer. */
async function expectReplay(connection: Client): Promise<void> {
  const key = randomUUID();
  const first = await post(connection, key, REQUEST);
  let retry = first;
  await waitUntil("a retry is answered", async () => (retry = await post(connection, key, REQUEST)).status !== 409);
  assert.deepEqual(retry, first, "a retry got another response");
}

/** One request at a time, so that no two share a round trip. The median leaves out a driver's set-up. */
async function countRoundTrips(call: Caller, proxies: Proxy[], requests: number): Promise<number> {
  async function total(): Promise<number> {
    await sleep(PAUSE_MS);
    return (await Promise.all(proxies.map((proxy) => proxy.roundTrips()))).reduce((sum, count) => sum + count);
  }
  const counts = [];
  for (let before = await total(); counts.length < requests; before += counts.at(-1)!) {
    await call(randomUUID(), REQUEST);
    counts.push((await total()) - before);
  }
  return median(counts);
}

export async function compare(dbs: Record<Edition, pg.Client>, services: Service[], proxies: Proxy[], size: Size): Promise<Result[]> {
  const contenders = services.map((service) => ({
    service,
    db: dbs[editionOf(service.contender)],
    name: nameOf(service.stack, service.contender),
    connections: Array.from({ length: CONNECTIONS }, () => connectTo(service)),
  }));
  const takeTurnsFor = (activity: string, rounds: number, seconds: number, callers = CONNECTIONS) =>
    takeTurns(activity, rounds, Object.keys(contenders), async (index) => {
      const { service, db, name, connections } = contenders[Number(index)]!;
      await sleep(PAUSE_MS);
      const send = (): Promise<Load> => sendFresh(connections.slice(0, callers).map((each) => callerOn(each, service)), after(seconds));
      return withDatabaseCpu(db, name, () => expectPayments(db, name, (load) => load.latencies.length, send));
    });

  await takeTurnsFor("warming up", 1, size.warmUpSeconds);
  const turns = await takeTurnsFor("rounds", size.rounds, size.seconds);
  const loneTurns = await takeTurnsFor("rounds with one caller", size.rounds, size.seconds / 5, 1);

  const results: Result[] = [];
  for (const [index, { service, db, name, connections }] of contenders.entries()) {
    const [connection] = connections as [Client];
    const loads = turns[index]!;
    if (service.contender !== plainOf(service.contender)) await expectPayments(db, name, () => 1, () => expectReplay(connection));
    results.push({
      ...service,
      rates: loads.map((load) => load.latencies.length / load.seconds),
      latencies: loads.flatMap((load) => load.latencies),
      loneLatencies: loneTurns[index]!.flatMap((load) => load.latencies),
      roundTrips: await countRoundTrips(callerOn(connection, service), proxies, size.countedRequests),
      cpu: loads.map((load) => load.cpu / load.latencies.length),
    });
    await Promise.all(connections.map((each) => each.close()));
  }
  return results;
}

export function resultOf(results: Result[], stack: string, contender: string): Result {
  return results.find((result) => result.stack === stack && result.contender === contender)!;
}

export function rateOver(results: Result[], stack: string, contender: string, peer: string): number[] {
  return over(resultOf(results, stack, contender).rates, resultOf(results, stack, peer).rates);
}

export function roundTripsAdded(results: Result[], stack: string, contender: string, bound: number): Figure {
  return {
    name: `Round trips added, ${contender}, ${stack}`,
    series: [resultOf(results, stack, contender).roundTrips - resultOf(results, stack, "plain").roundTrips],
    target: ["at most", bound],
    decimals: 0,
    isInTable: true,
  };
}

export function toTable(results: Result[]): string[][] {
  return [
    ["Service", "Guard", "Round trips", "Alone, ms", "New requests a second", "Over plain", "p50, ms", "p99, ms", "Database CPU, µs"],
    ...results.map(({ stack, contender, roundTrips, loneLatencies, rates, latencies, cpu }) => [
      stack,
      contender,
      format(roundTrips),
      format(median(loneLatencies), 2),
      withSpread(rates),
      contender === plainOf(contender) ? "" : withSpread(rateOver(results, stack, contender, plainOf(contender)), 2),
      ...latencyCells(latencies),
      // DBOS gives its connections names of its own.
      contender === "dbos" ? "" : format(median(cpu)),
    ]),
  ];
}
