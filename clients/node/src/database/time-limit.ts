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
    void promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** At least the length of a PostgreSQL interval. One in days, or in a rarer spelling, counts as endless. */
export function atLeastMs(interval = ""): number {
  let total = 0;
  const rest = interval.toLowerCase().replace(/(\d*\.?\d+) *([a-z]*)/g, (_all, amount: string, unit: string) => {
    total += Number(amount) * (UNITS_MS.find(([spellings]) => spellings.test(unit))?.[1] ?? Infinity);
    return "";
  });
  return rest.trim() === "" && !Number.isNaN(total) ? total : Infinity;
}
