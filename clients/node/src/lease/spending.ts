// The middleware's watcher. It spends the key in the first transaction of the application's that writes.
import { type Installation, qualified } from "../database/installation.ts";
import { within } from "../database/time-limit.ts";
import { type Commit, LEVEL_OF_WRITER, type Watcher } from "../database/watcher.ts";
import { sqlstate, typedError } from "../errors.ts";
import type { HeldLease } from "./held.ts";

/** The server cannot see a deadlock that passes through this process. */
const COMMIT_PATIENCE_MS = 1000;

/** Waits for statements of the application's, but not for long. */
export function endsSoon(statements: Promise<unknown>): Promise<boolean> {
  return within(COMMIT_PATIENCE_MS, statements, () => new Error()).then(() => true, () => false);
}

export class Spending implements Watcher {
  readonly followsTransactions = true;
  private readonly inFlight = new Set<Promise<unknown>>();
  private lastCommit?: Promise<unknown>;
  private sending = 0;
  /** Once the lease is given up, what a write must do first, and until when. */
  private afterwards?: { spend: () => Promise<void>; until: number };

  constructor(private readonly held: HeldLease<unknown>, private readonly installation: Installation) {
    held.beforeChange = () => this.afterCommits();
  }

  get watching(): boolean {
    return !this.held.spent && (!this.afterwards || performance.now() < this.afterwards.until);
  }

  needsBegin(address: string | undefined): boolean {
    return !this.isOurs(address) || this.installation.spendNeedsBegin;
  }

  commit(commit: Commit): Promise<void> {
    const committing = this.afterCommits().then(() => this.spendIn(commit));
    const settled = this.track(committing);
    if (commit.ask) this.lastCommit = settled;
    return committing;
  }

  inDoubt(): Promise<void> {
    const spending = this.spendFirst();
    void this.track(spending);
    return spending;
  }

  /** Waits for the spends in flight. For `forMs` after that, a write must first get `spend` to succeed. */
  async stop(forMs = 0, spend = (): Promise<void> => Promise.resolve()): Promise<void> {
    // None may be left by then, since `spend` waits for our caller.
    while (this.inFlight.size > 0) await Promise.all(this.inFlight);
    this.afterwards = { spend, until: performance.now() + forMs };
  }

  private async spendIn({ address, ask, send }: Commit): Promise<void> {
    const { held } = this;
    if (held.spent) return void await send();
    // Above READ COMMITTED, the portable edition cannot spend a lease that has changed since the transaction began.
    if (ask && (!this.isOurs(address) || held.changed || this.sending > 0)) {
      const level = await ask(LEVEL_OF_WRITER);
      if (level && (!this.isOurs(address) || level !== "read committed")) await this.spendFirst(true);
      // Only idem_spend sees a write on a Citus worker, so it has the last word.
      if (held.spent || !this.isOurs(address)) return void await send();
    }
    this.sending++;
    try {
      if (await send(qualified(held.spending(), this.installation))) held.spent = true;
    } catch (error) {
      throw sqlstate(error) === "ID003" ? typedError(error) : error;
    } finally {
      this.sending--;
    }
  }

  private async spendFirst(inTurn = false): Promise<void> {
    if (!this.afterwards) return this.held.spend(inTurn);
    if (this.watching) await this.afterwards.spend();
  }

  private isOurs(address: string | undefined): boolean {
    return !this.afterwards && address !== undefined && address === this.installation.address;
  }

  private async afterCommits(): Promise<void> {
    const { lastCommit } = this;
    if (lastCommit && this.inFlight.has(lastCommit)) await endsSoon(lastCommit);
  }

  private track(promise: Promise<unknown>): Promise<unknown> {
    const leave = (): unknown => this.inFlight.delete(settled);
    const settled = promise.then(leave, leave);
    this.inFlight.add(settled);
    return settled;
  }
}
