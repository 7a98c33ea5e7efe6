// Keeps a lease running while its owner works.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const DEFAULT_RENEW_FOR_MS = 600_000;

/**
 * Calls `renew` at every third of the lease, so that one failure does no harm. It stops after `forMs`,
 * or a hung owner would keep its key for good. Returns a function that stops it sooner.
 */
export function keepRenewing(leaseMs: number, forMs: number, renew: () => Promise<void>): () => void {
  const end = performance.now() + forMs;
  let busy = false;
  const timer = setInterval(() => {
    if (performance.now() >= end) return clearInterval(timer);
    if (busy) return;
    busy = true;
    void renew().finally(() => (busy = false));
  }, Math.min(leaseMs / 3, LONGEST_TIMER_MS)).unref();
  return () => clearInterval(timer);
}
