// Splits SQL into tokens as PostgreSQL does, as far as is needed to tell what each statement is.

const TOKEN = new RegExp(
  [
    /--[^\n\r]*|\/\*/, // a comment, or the start of one that may nest
    /[eE]'|'[^']*'?|"[^"]*"?/, // quoted text, or the start of one with escapes
    /\$(?:[A-Za-z_\x80-\uffff][\w\x80-\uffff]*)?\$/, // the start of dollar-quoted text
    /[\w\x80-\uffff][\w$\x80-\uffff]*|\S/,
  ].map((part) => part.source).join("|"),
  "g",
);
const ROUTINE = /^CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE)\b/;

/** In upper case, without comments and dollar-quoted text, and with a final semicolon. */
export function* tokens(sql: string): Generator<string> {
  const pattern = new RegExp(TOKEN);
  for (let match; (match = pattern.exec(sql)); ) {
    const [token] = match;
    if (token === "/*") {
      pattern.lastIndex = endOfComment(sql, pattern.lastIndex);
    } else if (token === "e'" || token === "E'") {
      pattern.lastIndex = endOfEscapedText(sql, pattern.lastIndex);
      yield "''";
    } else if (token.length > 1 && token.startsWith("$")) {
      const end = sql.indexOf(token, pattern.lastIndex);
      pattern.lastIndex = end < 0 ? sql.length : end + token.length;
    } else if (!token.startsWith("--")) {
      yield token.toUpperCase();
    }
  }
  yield ";";
}

/** The first four tokens of each statement, each with a space after it. */
export function openings(sql: string): string[] {
  const found: string[] = [];
  let opening: string[] = [];
  let [previous, depth, inBody] = ["", 0, false];
  for (const token of tokens(sql)) {
    if (token === ";") {
      // The END of a routine's body looks like a statement.
      if (inBody && opening[0] === "END") inBody = false;
      else if (opening.length > 0) found.push(`${opening.join(" ")} `);
      opening = [];
    } else if (opening.length < 4) {
      opening.push(token);
    }
    if (token === "(") depth++;
    if (token === ")") depth--;
    // In parentheses, these words are names.
    if (previous === "BEGIN" && token === "ATOMIC" && depth === 0 && ROUTINE.test(opening.join(" "))) inBody = true;
    if (previous === "ATOMIC" && token === "END") inBody = false;
    previous = token;
  }
  return found;
}

/** It may go on in a new line. A pattern for the whole of it would need a stack frame for each escape. */
function endOfEscapedText(sql: string, start: number): number {
  const marks = /\\[^]|''|'[ \t\f]*(?:(?:--[^\n\r]*)?[\n\r][ \t\f\v]*)+'|'/g;
  marks.lastIndex = start;
  for (let mark; (mark = marks.exec(sql)); ) if (mark[0] === "'") return marks.lastIndex;
  return sql.length;
}

function endOfComment(sql: string, start: number): number {
  const marks = /\/\*|\*\//g;
  marks.lastIndex = start;
  for (let depth = 1; depth > 0; ) {
    const mark = marks.exec(sql);
    if (!mark) return sql.length;
    depth += mark[0] === "/*" ? 1 : -1;
  }
  return marks.lastIndex;
}
