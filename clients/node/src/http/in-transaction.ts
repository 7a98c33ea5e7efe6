// The ordinary route: the key, the handler's work and its response share one transaction.
import type { Database } from "../database/connection.ts";
import { idemBegin, idemFinish } from "../database/statements.ts";
import { transact, type Transaction } from "../database/transaction.ts";
import { sqlstate, SwallowedError } from "../errors.ts";
import { warn } from "../options.ts";
import { type Answer, isFinal } from "./answer.ts";
import { claimed, replayOf } from "./claim.ts";
import type { Attempt, Outcome, Runner } from "./core.ts";
import type { Settings } from "./settings.ts";
import { shortBegin } from "./short-way.ts";

export function inTransaction<Db>(database: Database<Db>, settings: Settings): Runner<Db> {
  const { ttl, wait, timeoutMs, isolation, otherConnections } = settings;
  const options = { timeoutMs, isolation, otherConnections, route: {} };
  let mayStray = otherConnections !== "allow";

  /** An ORM that has not joined leaves the transaction empty, even where its own pool cannot be seen. */
  function checkUse(transaction: Transaction<Db>, route: string, { status }: Answer): void {
    if (mayStray && !transaction.used) {
      if (status >= 400) return;
      warn(`${route} succeeded without a query in the key's transaction. If it writes through a client of its own, a retry ` +
        "can repeat that: use the db that the handler is given, or make every pool with joining() from idempotency-pg/joining. " +
        'If it has nothing to write, set otherConnections: "allow"');
    }
    mayStray = false;
  }

  function run(attempt: Attempt | undefined, work: (transaction: Transaction<Db>) => Promise<Answer>, mayGoShort = true): Promise<Outcome> {
    let beginsShort = false;
    return transact(database, options, async (transaction) => {
      // A spread with further members is many times slower.
      const claim = attempt && Object.assign({ ttl, wait }, attempt);
      const short = claim && mayGoShort && transaction.hasShortWay ? shortBegin(claim) : undefined;
      beginsShort = short !== undefined;
      const row = await claimed(transaction.begin(short ?? (claim && idemBegin(claim, "replay"))));
      beginsShort = false;
      if (row?.outcome === "replay") return replayOf(row);
      const answer = await work(transaction);
      if (!isFinal(answer)) return answer;
      const finished = await transaction.commit(attempt && idemFinish(attempt, JSON.stringify(answer.headers), answer));
      return attempt ? Object.assign({ expiresAt: Number(finished!.expires) }, answer) : answer;
    }).catch((error) => {
      // The function is gone, since the database has moved to the C edition or to Citus.
      if (beginsShort && sqlstate(error) === "42883") return run(attempt, work, false);
      throw error;
    });
  }

  return async (attempt, handling) => {
    let answer: Answer | undefined;
    try {
      return await run(attempt, async (transaction) => {
        answer = await transaction.work(handling.run, handling.collect);
        checkUse(transaction, handling.route, answer);
        return answer;
      });
    } catch (error) {
      if (!(error instanceof SwallowedError) || !answer || answer.status < 400) throw error;
      // The work is undone, and its 4xx goes into a new transaction. A savepoint would do the same,
      // but every request would pay for it. If a duplicate takes the key in between, that one decides.
      return attempt ? run(attempt, () => Promise.resolve(answer!)) : answer;
    }
  };
}
