// Finds a statement that would end the transaction. This must happen before it is sent, because in
// "ROLLBACK; INSERT ..." the insert has committed by the time that PostgreSQL answers.
import { tokens } from "./sql-tokens.ts";

const MIGHT_END = /commit|end|rollback|abort|prepare/i;
const ENDS = /^(?:COMMIT|END|ABORT|PREPARE TRANSACTION|ROLLBACK(?! (?:(?:WORK|TRANSACTION) )?TO ))(?= )/;
const ROUTINE = /^CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE)\b/;

/** Returns the command, such as "COMMIT", if one of the statements in `sql` ends a transaction. */
export function transactionEnd(sql: string): string | undefined {
  if (!MIGHT_END.test(sql)) return undefined;
  let opening: string[] = [];
  let previous = "";
  let inFunctionBody = false;

  for (const token of tokens(sql)) {
    if (token === ";") {
      const command = ENDS.exec(`${opening.join(" ")} `)?.[0];
      if (command === "END" && inFunctionBody) inFunctionBody = false;
      else if (command) return command;
      opening = [];
    } else if (opening.length < 4) {
      opening.push(token);
    }
    if (previous === "BEGIN" && token === "ATOMIC" && ROUTINE.test(opening.join(" "))) inFunctionBody = true;
    if (previous === "ATOMIC" && token === "END") inFunctionBody = false;
    previous = token;
  }
  return undefined;
}
