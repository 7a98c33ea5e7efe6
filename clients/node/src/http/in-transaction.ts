// The ordinary route: the key, the handler's work and its response share one transaction.
import type { Database } from "../database/connection.ts";
import { idemBegin, idemFinish } from "../database/statements.ts";
import { transact, type Transaction } from "../database/transaction.ts";
import { SwallowedError } from "../errors.ts";
import { type Answer, isFinal } from "./answer.ts";
import { claimed, replayOf } from "./claim.ts";
import type { Attempt, Outcome, Runner } from "./core.ts";
import type { Settings } from "./settings.ts";

export function inTransaction<Db>(database: Database<Db>, settings: Settings): Runner<Db> {
  const { ttl, wait, timeoutMs } = settings;

  function run(attempt: Attempt | undefined, work: (transaction: Transaction<Db>) => Promise<Answer>): Promise<Outcome> {
    return transact(database, timeoutMs, async (transaction) => {
      const row = await claimed(transaction.begin(attempt && idemBegin({ ...attempt, ttl, wait })));
      if (row?.outcome === "replay") return replayOf(row);
      const answer = await work(transaction);
      if (!isFinal(answer)) return answer;
      const finished = await transaction.commit(attempt && idemFinish(attempt, JSON.stringify(answer.headers), answer));
      return attempt ? { ...answer, expiresAt: Number(finished!.expires) } : answer;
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
