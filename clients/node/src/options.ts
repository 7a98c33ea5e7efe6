// Checks of options whose mistakes would otherwise pass unnoticed.
import { InvalidInput } from "./errors.ts";

type Rule = (name: string, value: unknown) => void;
export type Rules = Record<string, Rule>;

const warned = new Set<string>();

/** Logs each message once, so it must hold nothing that a client chooses. */
export function warn(message: string): void {
  if (!warned.has(message)) process.emitWarning(message, "IdempotencyWarning");
  warned.add(message);
}

/** An unknown name gets only a warning, because a program may pass one object to several functions. */
export function checkOptions(options: object | undefined, rules: Rules): void {
  for (const name in rules) rules[name]!(name, (options as Record<string, unknown> | undefined)?.[name]);
  for (const name of Object.keys(options ?? {})) {
    if (!(name in rules)) warn(`the option "${name}" is unknown, and is ignored. The options are ${Object.keys(rules).join(", ")}`);
  }
}

/** A driver sends every unpaired surrogate as U+FFFD, so that two such keys would be one. */
export function checkText(name: string, value: unknown): asserts value is string {
  if (typeof value !== "string") throw new TypeError(`the ${name} must be a string, and is ${typeof value}`);
  if (/\p{Surrogate}/u.test(value)) throw new InvalidInput(`the ${name} has an unpaired surrogate`);
}

/** The rule of an option that may be left out. */
export function must(be: string, test: (value: unknown) => boolean): Rule {
  return (name, value) => {
    if (value !== undefined && !test(value)) throw new TypeError(`${name} must be ${be}`);
  };
}

export function required(rule: Rule, what: string): Rule {
  return (name, value) => {
    if (value === undefined) throw new TypeError(`the option ${name} is required: ${what}`);
    rule(name, value);
  };
}

export const oneOf = (choices: readonly unknown[]): Rule => must(`one of ${JSON.stringify(choices)}`, (value) => choices.includes(value));
export const ANY: Rule = () => {};
export const FUNCTION = must("a function", (value) => !value || typeof value === "function");
/** PostgreSQL would read a number as seconds, where JavaScript means milliseconds. */
export const INTERVAL = must('a PostgreSQL interval, such as "30 seconds"', (value) => typeof value === "string");
