// The ordinary route: the key, the handler's work and its response share one transaction.
import type { Database } from "../database/connection.ts";
import type { TransactionSettings } from "../database/settings.ts";
import { idemBegin, idemFinish } from "../database/statements.ts";
import { transact, type Transaction } from "../database/transaction.ts";
import { WITHOUT_LEASE } from "../database/work.ts";
import { SwallowedError } from "../errors.ts";
import { type Answer, isFinal } from "./answer.ts";
import { claimed, replayOf } from "./claim.ts";
import type { Attempt, Outcome, Runner } from "./exchange.ts";
import type { Settings } from "./settings.ts";
import { shortBegin } from "./short-way.ts";

export function inTransaction<Db>(database: Database<Db>, settings: Settings & TransactionSettings): Runner<Db> {
  const { ttl, wait, timeoutMs, isolation, otherConnections } = settings;
  const options = { timeoutMs, isolation, otherConnections, route: {}, holder: WITHOUT_LEASE };

  function run(attempt: Attempt | undefined, work: (transaction: Transaction<Db>) => Promise<Answer>): Promise<Outcome> {
    return transact(database, options, async (transaction) => {
      // A spread with further members is many times slower.
      const claim = attempt && Object.assign({ ttl, wait }, attempt);
      const short = claim && transaction.hasShortWay ? shortBegin(claim) : undefined;
      const row = await claimed(transaction.begin(short ?? (claim && idemBegin(claim, "replay"))));
      if (row?.outcome === "replay") return replayOf(row);
      const answer = await work(transaction);
      if (!await isFinal(answer, settings.isFinal)) return answer;
      const finished = await transaction.commit(attempt && idemFinish(attempt, JSON.stringify(answer.headers), answer));
      return attempt ? Object.assign({ expiresAt: Number(finished!.expires) }, answer) : answer;
    });
  }

  return async (attempt, handling) => {
    let answer: Answer | undefined;
    try {
      return await run(attempt, async (transaction) => (answer = await transaction.work(handling.run, handling.collect)));
    } catch (error) {
      if (!(error instanceof SwallowedError) || !answer || answer.status < 400) throw error;
      // The work is undone, and its 4xx goes into a new transaction. A savepoint would do the same,
      // but every request would pay for it. If a duplicate takes the key in between, that one decides.
      return attempt ? run(attempt, () => Promise.resolve(answer!)) : answer;
    }
  };
}
