import type pg from "pg";
import { timeoutMs } from "../database/settings.ts";
import { type Source, toDatabase } from "../drivers/pg.ts";
import { replayOf } from "../http/claim.ts";
import { toResponse } from "../http/fetch-api.ts";
import { checkOptions, checkText } from "../options.ts";
import { runAlone } from "../lease/held.ts";
import { fromJson } from "../lease/json.ts";
import { readProgress } from "../lease/progress.ts";
import { idemLookup } from "../lease/statements.ts";

/**
 * What `lookup` has found.
 *
 * @example
 * const isCharged = ({ status, steps }: KeyState) => status === "completed" || "charge" in steps;
 */
export interface KeyState {
  /** "absent" is not final, because the request may still be on its way. */
  status: "absent" | "in_progress" | "abandoned" | "interrupted" | "completed";
  attempt?: number;
  /** The results of the steps by their names, until the key is finished. */
  steps: Record<string, unknown>;
  /** What a job last gave to `save`, until the key is finished. */
  checkpoint?: unknown;
  /** The result of a completed job. */
  result?: unknown;
  /** The response of a completed route. */
  response?: Response;
  expiresAt?: Date;
}

/**
 * Tells what became of a key, and claims nothing.
 *
 * @example
 * const { status, response } = await lookup(pool, { scope: user.id, key: req.params.key });
 */
export async function lookup<Db = pg.ClientBase>(
  source: Source<Db>,
  options: { key: string; scope: string; timeoutMs?: number },
): Promise<KeyState> {
  checkOptions(options, { key: checkText, scope: checkText, timeoutMs });
  const row = await runAlone(toDatabase(source), options, idemLookup(options));
  const { steps, checkpoint } = readProgress(row.checkpoint);
  return {
    status: row.outcome as KeyState["status"],
    attempt: row.attempt ? Number(row.attempt) : undefined,
    steps: Object.fromEntries(Object.entries(steps).map(([name, json]) => [name, fromJson(json)])),
    checkpoint,
    result: row.status ? undefined : fromJson(row.response),
    response: row.status ? toResponse([], { ...replayOf(row), replayed: false }) : undefined,
    expiresAt: row.expires ? new Date(Number(row.expires)) : undefined,
  };
}
