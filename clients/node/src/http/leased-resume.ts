// Runs a leased route's handler with no client and no framework, on the request that was saved.
import type pg from "pg";
import { IdempotencyError, TransactionMisuse } from "../errors.ts";
import type { HeldLease } from "../lease/held.ts";
import { fromJson } from "../lease/json.ts";
import type { SavedRequest } from "../lease/progress.ts";
import { answerOf, isFinal, type IsFinal, storable } from "./answer.ts";
import type { GuardInput } from "./exchange.ts";
import { type RouteLease, runRoute } from "./leased.ts";
import { orRedirect } from "./redirect.ts";
import { isJson, mediaTypeOf, parseForm, readJson } from "./stored-request.ts";

/**
 * A handler that both a leased route and `completeAbandoned` can run. It returns a Response.
 *
 * @example
 * const placeOrder: RouteHandler = (lease, { json }) => lease.finish(async (db) => Response.json(await insert(db, json)));
 */
export type RouteHandler<Db = pg.ClientBase> = (lease: RouteLease<Db>, input: GuardInput) => unknown;

export async function resumeRoute<Db>(held: HeldLease<Db>, option: IsFinal | undefined, saved: SavedRequest, handler: RouteHandler<Db>): Promise<void> {
  const answer = await runRoute(held, option, {
    target: saved.target,
    run: (lease) => orRedirect(() => handler(lease, inputOf(held.name.scope, saved))),
    collect: async (returned) => storable(await answerOf(returned)),
  });
  if (!await isFinal(answer, option)) throw new IdempotencyError(`the handler answered ${answer.status}`);
}

function inputOf(scope: string, saved: SavedRequest): GuardInput {
  const body = Buffer.from(saved.body, "base64");
  let json = fromJson(saved.json);
  if (json === undefined && body.length > 0 && isJson(mediaTypeOf(saved.type))) json = readJson(saved.type, body).json;

  const input = { scope, body, json, formData: () => parseForm(saved.type, body) };
  for (const name of ["req", "res", "next", "context"]) {
    Object.defineProperty(input, name, {
      get() {
        throw new TransactionMisuse(`completeAbandoned has no ${name} to give: use scope, json, body or lease.target, and return a Response`);
      },
    });
  }
  return input;
}
