// The guards of sql/peers.sql: timing them inside the server, and filling their tables.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import type pg from "pg";
import {
  expectPayments,
  KEY_TABLE,
  type Payment,
  REQUEST,
  selectNumber,
  selectRow,
  settle,
  withConnection,
} from "./database.ts";
import { showProgress } from "./output/progress.ts";
import { takeTurns } from "./rounds.ts";
import { minus } from "./statistics.ts";

export type Guard = "floor" | "classic" | "tuned" | "idem" | "body";
type Pass = "fresh" | "replay";

export const EXPIRED_KEYS = `${KEY_TABLE} WHERE expires_at <= now()`;

const FILL_BATCH = 25_000;
const FILL_CONNECTIONS = 2;

interface Timing {
  microseconds: number;
  wal_bytes: number;
  last_response: Payment | null;
}

/** Series for one request. `fresh` and `wal` are what the guard adds to the bare payment. */
export interface Cost {
  fresh: number[];
  wal: number[];
  replay: number[];
}

export function tableOf(guard: Guard): string {
  return guard === "idem" || guard === "body" ? KEY_TABLE : `${guard}_keys`;
}

export function newKeys(count: number): string[] {
  return Array.from({ length: count }, () => randomUUID());
}

/** Pays once for each key, inside the server. Needs timing.sql. */
export function timePass(
  db: pg.Client,
  guard: Guard | "bare" | "route" | "spend" | "reader",
  pass: Pass,
  keys: string[],
  request: object = REQUEST,
): Promise<Timing> {
  return expectPayments(
    db,
    `a ${pass} pass of ${guard}`,
    () => (pass === "fresh" ? keys.length : 0),
    () => selectRow<Timing>(db, `CALL time_${guard}($1, $2, NULL, NULL, NULL)`, [keys, request]),
  );
}

/** In a round all get the same new keys, and those in `replaying` then get them again. Needs timing.sql. */
export async function measureCosts<Name extends Guard>(
  db: pg.Client,
  activity: string,
  size: { rounds: number; requests: number },
  guards: readonly Name[],
  replaying: readonly Name[] = [],
): Promise<Record<Name, Cost>> {
  const keysOfRound = Array.from({ length: size.rounds }, () => newKeys(size.requests));

  await db.query("SET synchronous_commit = off");
  const turns = await takeTurns(activity, size.rounds, ["bare" as const, ...guards], async (name, round) => {
    const keys = keysOfRound[round]!;
    const fresh = await timePass(db, name, "fresh", keys);
    assert(fresh.last_response, `${name} gave no response`);
    if (!replaying.some((guard) => guard === name)) return { fresh };

    const replay = await timePass(db, name, "replay", keys);
    assert.deepEqual(replay.last_response, fresh.last_response, `${name} replayed another response`);
    return { fresh, replay };
  });
  await db.query("RESET synchronous_commit");

  const added = (guard: Name, figure: "microseconds" | "wal_bytes"): number[] =>
    minus(
      turns[guard].map((turn) => turn.fresh[figure]),
      turns.bare.map((turn) => turn.fresh[figure]),
    );
  const costOf = (guard: Name): Cost => ({
    fresh: added(guard, "microseconds"),
    wal: added(guard, "wal_bytes"),
    replay: turns[guard].flatMap((turn) => turn.replay?.microseconds ?? []),
  });
  return Object.fromEntries(guards.map((guard) => [guard, costOf(guard)])) as Record<Name, Cost>;
}

/** Adds keys to each guard's table, a batch to each in turn so that they share the cache. Needs fill.sql. */
export async function fill(guards: readonly ("idem" | "floor" | "tuned")[], keys: number, ttl: string): Promise<void> {
  const activity = `storing ${keys.toLocaleString("en")} keys for ${guards.join(", ")}`;
  let taken = 0;
  let stored = 0;

  async function fillBatches(db: pg.Client): Promise<void> {
    while (taken < keys) {
      const batch = Math.min(FILL_BATCH, keys - taken);
      taken += batch;
      for (const guard of guards) {
        const added = await selectNumber(db, `SELECT fill_${guard}($1, $2)`, [batch, ttl]);
        assert(added === batch, `${guard} stored ${added} keys instead of ${batch}`);
      }
      showProgress(activity, (stored += batch), keys);
    }
  }
  await Promise.all(Array.from({ length: FILL_CONNECTIONS }, () => withConnection(fillBatches)));
}

/** Leaves nothing but expired keys in the table, and counts them. Needs fill.sql. */
export async function pileUp(db: pg.Client, keys: number): Promise<number> {
  await db.query(`TRUNCATE ${KEY_TABLE}`);
  await fill(["idem"], keys, "1 microsecond");
  await settle(db, [KEY_TABLE]);

  // Counted, since a visit that was under way when the worker was switched off may have taken some.
  const backlog = await selectNumber(db, `SELECT count(*) FROM ${EXPIRED_KEYS}`);
  assert(backlog > 0, "no key expired");
  return backlog;
}
