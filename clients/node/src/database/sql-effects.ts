// What a statement does, as far as its text shows. What a function does inside stays hidden.
import { tokens } from "./sql-tokens.ts";

const MIGHT_WRITE = /insert|update|delete|merge|truncate|copy|call/i;

/** Returns the start of the first write, such as `INSERT INTO "orders"`, which has none of its data. */
export function writeIn(sql: string): string | undefined {
  if (!MIGHT_WRITE.test(sql)) return undefined;
  let [first, previous] = ["", ""];
  const all = tokens(sql);
  for (const token of all) {
    const opens = first === "" || (first === "WITH" && (previous === "(" || previous === ")"));
    if (opens && /^(?:INSERT|UPDATE|DELETE|MERGE|TRUNCATE|CALL)$/.test(token)) return withTarget(token, all);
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

export interface SettingChange {
  /** In lower case. */
  name: string;
  /** Whether it ends with the transaction. */
  local: boolean;
}

const SET = /^(?:SET|RESET) (LOCAL |SESSION (?!AUTHORIZATION))?(TIME ZONE|SESSION AUTHORIZATION|[^ ]+(?: \. [^ ]+)*)/;
const SET_CONFIG = /\bset_config\s*\(\s*(?:'([^']+)'|\$(\d+))[^,]*,(?:'[^']*'|[^'])*?,\s*(?:'?(true|false|t|f)\b|\$(\d+))/gi;
const NO_SETTING = /^(?:TRANSACTION|CONSTRAINTS|CHARACTERISTICS|ALL|NAMES|XML)$/;
const SPELT_OTHERWISE: Record<string, string> = {
  "TIME ZONE": "timezone", "SCHEMA": "search_path", "SESSION AUTHORIZATION": "session_authorization",
};

/** The settings that SET, RESET and set_config change. */
export function settingChanges(sql: string, values: unknown[] = []): SettingChange[] {
  if (!/\b(?:re)?set\b|set_config/i.test(sql)) return [];
  const changes: SettingChange[] = [];
  for (const opening of openings(sql)) {
    const [, duration, name] = SET.exec(opening) ?? [];
    if (name === undefined || NO_SETTING.test(name)) continue;
    changes.push({ name: SPELT_OTHERWISE[name] ?? name.replace(/[ "]/g, "").toLowerCase(), local: duration === "LOCAL " });
  }
  for (const [, name, nameAt, local, localAt] of sql.matchAll(SET_CONFIG)) {
    changes.push({
      name: (name ?? String(values[Number(nameAt) - 1])).toLowerCase(),
      local: /^t/i.test(local ?? String(values[Number(localAt) - 1])),
    });
  }
  return changes;
}

/** The first tokens of each statement, in upper case and with a space between them. */
export function openings(sql: string): string[] {
  const found: string[] = [];
  let opening: string[] = [];
  for (const token of tokens(sql)) {
    if (token !== ";") {
      if (opening.length < 16) opening.push(token);
    } else if (opening.length > 0) {
      found.push(opening.join(" "));
      opening = [];
    }
  }
  return found;
}
