// Limits on waiting, which hold even when a driver or a server never answers.

export const DEFAULT_TIMEOUT_MS = 30_000;

const LONGEST_TIMER_MS = 2 ** 31 - 1;
const UNITS_MS: [RegExp, number][] = [
  [/^(?:ms|msecs?|milli\w*|us|usecs?|micro\w*)$/, 1], [/^(?:s|secs?|seconds?|)$/, 1000], [/^(?:m|mins?|minutes?)$/, 60_000],
  [/^(?:h|hrs?|hours?)$/, 3_600_000],
];

export function within<T>(timeoutMs: number, promise: Promise<T>, onTimeout: () => Error): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(onTimeout()), Math.min(timeoutMs, LONGEST_TIMER_MS));
    const stop = (): void => clearTimeout(timer);
    promise.then((value) => (stop(), resolve(value)), (error: Error) => (stop(), reject(error)));
  });
}

/** At least the length of a PostgreSQL interval. One in days, or in a rarer spelling, counts as endless. */
export function atLeastMs(interval?: string): number {
  if (interval === undefined) return 0;
  let total = 0;
  const rest = interval.toLowerCase().replace(/(\d*\.?\d+) *([a-z]*)/g, (_all, amount: string, unit: string) => {
    total += Number(amount) * (UNITS_MS.find(([spellings]) => spellings.test(unit))?.[1] ?? Infinity);
    return "";
  });
  return rest.trim() === "" && !Number.isNaN(total) ? total : Infinity;
}
