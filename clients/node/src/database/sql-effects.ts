// What a statement does, as far as its text shows. What a function does inside stays hidden.
import { openings, tokens } from "./sql-tokens.ts";

/**
 * "none" commits no write. A "query" means the same inside a transaction as outside one. "other" does
 * not, or is several statements. A "hidden commit" is one that no statement can be put in front of.
 */
export type Effect = "none" | "query" | "commit" | "other" | "hidden commit";

const QUERY = /^\s*(?:(?:SELECT|INSERT|UPDATE|DELETE|MERGE|WITH|VALUES|TABLE)\b|\()/i;
const COMMIT = /^(?:COMMIT|END)\b(?! PREPARED)/;
const NONE = /^(?:BEGIN|START|ROLLBACK|ABORT|SAVEPOINT|RELEASE|SET|RESET|SHOW|DISCARD|DEALLOCATE|LISTEN|UNLISTEN)\b/;
const ENDS = /^(?:COMMIT|END|ABORT|PREPARE TRANSACTION|ROLLBACK(?! (?:(?:WORK|TRANSACTION) )?TO ))(?= )/;
const WRITE = /^(?:INSERT|UPDATE|DELETE|MERGE|TRUNCATE|CALL|DO|EXECUTE|CREATE|ALTER|DROP)$/;

export function effectOf(sql: string): Effect {
  if (QUERY.test(sql) && !/;\s*\S/.test(sql)) return "query";
  const all = openings(sql);
  if (all.length === 1 && QUERY.test(all[0]!)) return "query";
  if (all.length === 1 && COMMIT.test(all[0]!)) return "commit";
  if (all.length > 0 && all.every((opening) => NONE.test(opening))) return "none";
  return all.some((opening) => ENDS.test(opening)) ? "hidden commit" : "other";
}

/**
 * Returns the command, such as "COMMIT", if one of the statements ends a transaction. Ask before they are
 * sent, because in "ROLLBACK; INSERT ..." the insert has committed by the time that PostgreSQL answers.
 */
export function transactionEnd(sql: string): string | undefined {
  return /commit|end|rollback|abort|prepare/i.test(sql) ? openings(sql).map((opening) => ENDS.exec(opening)?.[0]).find(Boolean) : undefined;
}

/** Returns the start of the first write, such as `INSERT INTO "orders"`, which has none of its data. */
export function writeIn(sql: string): string | undefined {
  let [first, previous] = ["", ""];
  const all = tokens(sql);
  for (const token of all) {
    const opens = first === "" || (first === "WITH" && (previous === "(" || previous === ")"));
    if (opens && WRITE.test(token)) return token === "DO" ? token : withTarget(token, all);
    if (first === "COPY" && token === "FROM" && previous !== "") return "COPY";
    // COPY (SELECT ...) only reads.
    first = token === ";" ? "" : previous === "COPY" && token === "(" ? token : first || token;
    previous = token;
  }
  return undefined;
}

function withTarget(verb: string, rest: Iterable<string>): string {
  let name = "";
  for (const token of rest) {
    if (name === "" && /^(?:INTO|FROM|TABLE|ONLY)$/.test(token)) verb += ` ${token}`;
    else if (name === "" || token === "." || name.endsWith(".")) name += token.toLowerCase();
    else break;
  }
  return `${verb} ${name}`;
}

export function releasesSessionLock(sql: string): boolean {
  if (!/pg_advisory_unlock/i.test(sql)) return false;
  for (const token of tokens(sql)) if (/^"?PG_ADVISORY_UNLOCK(?:_SHARED|_ALL)?"?$/.test(token)) return true;
  return false;
}
