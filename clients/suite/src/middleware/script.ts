// The scripts that a service runs. middleware.md tells how.
export type Level = "repeatable read" | "serializable";

export type Step =
  | ["write" | "sql" | "visit" | "providerKey" | "charge" | "copy", string]
  | ["transaction", Step[], Level?]
  | ["try" | "apart" | "session" | "background" | "stream", Step[]]
  | ["parallel", Step[], Step[]]
  | ["throw", number?]
  | ["status", number]
  | ["header", string, string]
  | ["spend"];

export const write = (mark: string): Step => ["write", mark];
export const sql = (text: string): Step => ["sql", text];
export const status = (code: number): Step => ["status", code];
export const transaction = (...steps: Step[]): Step => ["transaction", steps];
export const attempt = (...steps: Step[]): Step => ["try", steps];
export const session = (...steps: Step[]): Step => ["session", steps];
export const THROW: Step = ["throw"];

/** A result that tells one run from another. */
export const NONCE = sql("SELECT CAST(gen_random_uuid() AS text)");

/** The text of a statement that writes the mark. */
export const insert = (mark: string): string => `INSERT INTO work (mark) VALUES ('${mark}')`;

/** One statement that writes the mark, and whose commit a test can hold. */
export const slowWrite = (mark: string): Step => sql(`WITH w AS (${insert(mark)}) INSERT INTO suite.slow_commit VALUES ('${mark}')`);

export function namesIn(steps: Step[]): string[] {
  return steps.flatMap(([name, ...rest]) => [name, ...rest.flatMap((part) => (Array.isArray(part) ? namesIn(part) : []))]);
}
