// The cases for the middleware. They start the service themselves, because they kill it.
import { describe } from "node:test";
import { sameRequestCases, unreadableCases } from "../input.ts";
import type { Command } from "../process.ts";
import { vectorCases } from "../vectors.ts";
import type { Reader } from "../visitor.ts";
import { comparisonCases, pooledComparisonCases } from "./comparison.ts";
import { crashCases } from "./crashes.ts";
import { crowdCases } from "./crowd.ts";
import { optionCases } from "./options.ts";
import { ruleCases } from "./rules.ts";
import { write } from "./script.ts";
import { type Role, Stage } from "./stage.ts";
import { User } from "./user.ts";

function formatCases(stage: Stage): void {
  const reader: Reader = {
    test: stage.test,
    seed: (given) => stage.column("SELECT seed($1)", given),
    visit(path) {
      const user = new User(stage);
      return { mark: user.mark, send: (request) => user.send([write(user.mark)], { path, ...request }), rows: async () => (await user.rows()).length };
    },
  };
  for (const cases of [vectorCases, sameRequestCases, unreadableCases]) cases(reader);
}

function pooledCases(stage: Stage, crowd: number): void {
  pooledComparisonCases(stage);
  crowdCases(stage, "pooled", crowd);
}

const parts = {
  comparison: { roles: ["on", "off"], declare: comparisonCases },
  rules: { roles: ["on"], declare: ruleCases },
  format: { roles: ["on"], declare: formatCases, concurrency: 4 },
  options: { roles: ["webhook", "strict"], declare: optionCases, concurrency: 4 },
  crashes: { roles: ["on", "victim"], declare: crashCases },
  crowd: { roles: ["on"], declare: (stage, crowd) => crowdCases(stage, "on", crowd) },
  pgbouncer: { roles: ["pooled", "off"], declare: pooledCases },
} satisfies Record<string, Plan>;

interface Plan {
  roles: Role[];
  declare: (stage: Stage, crowd: number) => void;
  concurrency?: number;
}

export type Part = keyof typeof parts;
export const PARTS = Object.keys(parts) as Part[];

/** Declares the cases for node:test. A caller can add its own on the returned stage. */
export function middlewareSuite(command: Command, only: Part[] = PARTS, crowd = 200): Stage {
  const stage = new Stage(command, [...new Set(only.flatMap((part) => parts[part].roles))]);
  for (const part of only) {
    const { declare, concurrency = 1 }: Plan = parts[part];
    describe(part, { concurrency }, () => declare(stage, crowd));
  }
  return stage;
}
