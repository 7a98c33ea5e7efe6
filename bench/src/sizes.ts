// How much work each part does.

const standard = {
  server: { rounds: 100, requests: 500 },
  client: { rounds: 24, seconds: 0.3 },
  storm: { rounds: 16, keys: 10_000, retriesPerConnection: 300 },
  bulk: { rounds: 3, rows: 1_000_000 },
  scale: { rounds: 60, requests: 500, storedKeys: [100_000, 1_000_000] },
  purge: { rounds: 3, keys: 250_000, commits: 2_000, backlog: 1_000_000, calmSeconds: 2 },
};

export type Sizes = typeof standard;

export const SIZES: Record<string, Sizes> = {
  standard,
  "ten-million": { ...standard, scale: { ...standard.scale, storedKeys: [100_000, 1_000_000, 10_000_000] } },
  tiny: {
    server: { rounds: 3, requests: 50 },
    client: { rounds: 2, seconds: 0.05 },
    storm: { rounds: 1, keys: 100, retriesPerConnection: 10 },
    bulk: { rounds: 2, rows: 2_000 },
    scale: { rounds: 2, requests: 50, storedKeys: [500, 5_000] },
    purge: { rounds: 1, keys: 2_500, commits: 20, backlog: 5_000, calmSeconds: 0.05 },
  },
};
