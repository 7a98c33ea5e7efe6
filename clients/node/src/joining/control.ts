// Reads the statements with which an ORM opens and ends its own transaction.
import { type Isolation, ISOLATION_LEVELS } from "../database/connection.ts";
import { openings } from "../database/sql-effects.ts";

export interface Control {
  command: "BEGIN" | "SET" | "COMMIT" | "ROLLBACK";
  isolation?: Isolation;
  readOnly?: boolean;
}

const MIGHT_CONTROL = /begin|transaction|commit|end|rollback|abort/i;

/** Only for a query that is one such statement. The gate refuses any other way to end a transaction. */
export function controlIn(sql: string): Control | undefined {
  if (!MIGHT_CONTROL.test(sql)) return undefined;
  const [text = "", another] = openings(sql);
  if (another !== undefined) return undefined;
  const end = /^(COMMIT|END|ROLLBACK|ABORT)(?: WORK| TRANSACTION)?(?: AND NO CHAIN)?$/.exec(text)?.[1];
  if (end) return { command: end === "COMMIT" || end === "END" ? "COMMIT" : "ROLLBACK" };
  if (!/^(?:BEGIN|START TRANSACTION|SET TRANSACTION (?!SNAPSHOT))/.test(text)) return undefined;
  return {
    command: text.startsWith("SET") ? "SET" : "BEGIN",
    isolation: ISOLATION_LEVELS.find((level) => text.includes(level.toUpperCase())),
    readOnly: text.includes("READ ONLY"),
  };
}
