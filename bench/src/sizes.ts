// How much work each part does.

const standard = {
  server: { rounds: 100, requests: 500 },
  client: { rounds: 21, seconds: 0.25 },
  http: { rounds: 30, seconds: 0.2, warmUpSeconds: 10, countedRequests: 21 },
  portable: {
    costs: { rounds: 30, requests: 300 },
    large: { rounds: 10, requests: 10, values: 100 },
    steady: { seconds: 24, keysPerSecond: 1_000 },
  },
  durable: { rounds: 300, keys: 500 },
  storm: { rounds: 10, keys: 10_000, retriesPerConnection: 200 },
  stress: {
    waiters: { rounds: 3, callers: 6, renewals: 800, seconds: 1.5 },
    checkpoints: { rounds: 4, calls: 200 },
    purge: { rounds: 3, keys: 20_000, batch: 1_000 },
  },
  bulk: { rounds: 3, rows: 500_000 },
  scale: { rounds: 60, requests: 500, storedKeys: [100_000, 1_000_000] },
  purge: { rounds: 3, keys: 250_000, commits: 2_000, backlog: 500_000, calmSeconds: 2 },
};

export type Sizes = typeof standard;

export const SIZES: Record<string, Sizes> = {
  standard,
  "ten-million": { ...standard, scale: { ...standard.scale, storedKeys: [100_000, 1_000_000, 10_000_000] } },
  tiny: {
    server: { rounds: 3, requests: 50 },
    client: { rounds: 2, seconds: 0.05 },
    http: { rounds: 1, seconds: 0.05, warmUpSeconds: 0.05, countedRequests: 3 },
    portable: {
      costs: { rounds: 2, requests: 20 },
      large: { rounds: 1, requests: 2, values: 10 },
      steady: { seconds: 0.4, keysPerSecond: 200 },
    },
    durable: { rounds: 2, keys: 50 },
    storm: { rounds: 1, keys: 100, retriesPerConnection: 10 },
    stress: {
      waiters: { rounds: 1, callers: 1, renewals: 5, seconds: 0.05 },
      checkpoints: { rounds: 1, calls: 5 },
      purge: { rounds: 1, keys: 100, batch: 30 },
    },
    bulk: { rounds: 2, rows: 2_000 },
    scale: { rounds: 2, requests: 50, storedKeys: [500, 5_000] },
    purge: { rounds: 1, keys: 2_500, commits: 20, backlog: 5_000, calmSeconds: 0.05 },
  },
};

/** A case that shows how a cost grows runs at its size, and at ten times that size. */
export const SCALES = ["small", "large"] as const;

export function scaled(size: number, scale: (typeof SCALES)[number]): number {
  return scale === "small" ? size : 10 * size;
}
