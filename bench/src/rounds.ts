// Contenders take turns in short rounds, so that a machine's drift hits them all alike.
import { setTimeout as sleep } from "node:timers/promises";
import { showProgress } from "./output/progress.ts";

/** For each contender, what its turn gave in each round. */
export type Turns<Name extends string, Result> = Record<Name, Result[]>;

/**
 * The order rotates by one place a round, and is reversed after each full rotation so that no
 * contender always follows the same other. A pair simply alternates.
 */
function orderOf<Name>(names: readonly Name[], round: number): Name[] {
  const first = round % names.length;
  const order = [...names.slice(first), ...names.slice(0, first)];
  return names.length > 2 && Math.floor(round / names.length) % 2 === 1 ? order.reverse() : order;
}

export async function takeTurns<Name extends string, Result>(
  activity: string,
  rounds: number,
  names: readonly Name[],
  turn: (name: Name, round: number) => Promise<Result>,
): Promise<Turns<Name, Result>> {
  const turns = Object.fromEntries(names.map((name) => [name, [] as Result[]])) as Turns<Name, Result>;
  for (let round = 0; round < rounds; round++) {
    showProgress(activity, round, rounds);
    for (const name of orderOf(names, round)) turns[name].push(await turn(name, round));
  }
  showProgress(activity, rounds, rounds);
  return turns;
}

export async function secondsOf(action: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await action();
  return (performance.now() - started) / 1000;
}

export async function waitUntil(event: string, happened: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = performance.now() + 300_000;
  while (!(await happened())) {
    if (performance.now() > deadline) throw new Error(`gave up waiting until ${event}`);
    await sleep(5);
  }
}
