// What the answer of idem_begin means for a request.
import type { Row } from "../database/connection.ts";
import { messageOf, sqlstate } from "../errors.ts";
import { endToEnd, type Header } from "./answer.ts";
import type { Outcome } from "./exchange.ts";
import { inProgress, interrupted, refusal } from "./problem.ts";

/** Waits for the row of idem_begin, and refuses the request unless it is new or a replay. */
export async function claimed<R extends Row | undefined>(beginning: Promise<R>): Promise<R> {
  const row = await beginning.catch((error) => {
    if (sqlstate(error) === "22003") throw refusal("body-invalid", "A number in the body is out of range.");
    if (sqlstate(error) === "54001") throw refusal("body-invalid", "The body is nested too deeply.");
    if (sqlstate(error) === "54000" && messageOf(error).includes("request has numbers")) {
      throw refusal("body-invalid", "The numbers in the body are too long.");
    }
    throw error;
  });
  if (row?.outcome === "in_progress") throw inProgress();
  if (row?.outcome === "interrupted") throw interrupted();
  return row;
}

/** idem_redact may have put any JSON, or none, in place of the headers, and no body. */
export function replayOf({ status, response, body, expires }: Row): Outcome {
  const stored: unknown = JSON.parse(response ?? "null");
  return {
    status: Number(status ?? 200),
    headers: endToEnd(Array.isArray(stored) ? stored.filter(isHeader) : []),
    body: Buffer.from(body ?? "", "base64"),
    replayed: true,
    expiresAt: Number(expires),
  };
}

function isHeader(value: unknown): value is Header {
  if (!Array.isArray(value) || value.length !== 2 || !value.every((part) => typeof part === "string")) return false;
  return /^[-!#$%&'*+.^_`|~\w]+$/.test(value[0]!) && /^[\t -~\x80-\xff]*$/.test(value[1]!);
}
