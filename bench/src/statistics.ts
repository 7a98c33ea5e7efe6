// A series is one figure from each round. Two series are compared round by round.
import assert from "node:assert/strict";

export function quantile(values: readonly number[], fraction: number): number {
  const sorted = Float64Array.from(values).sort();
  const position = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(position)];
  const above = sorted[Math.ceil(position)];
  assert(below !== undefined && above !== undefined, "nothing was measured");
  return below + (above - below) * (position % 1);
}

export function median(values: readonly number[]): number {
  return quantile(values, 0.5);
}

function roundByRound(combine: (left: number, right: number) => number) {
  return (left: readonly number[], right: readonly number[]): number[] => {
    assert.equal(left.length, right.length, "the series differ in length");
    return left.map((value, round) => combine(value, right[round]!));
  };
}

export const over = roundByRound((left, right) => left / right);
export const minus = roundByRound((left, right) => left - right);
