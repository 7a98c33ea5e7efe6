import { parseItem } from "structured-headers";
import { refusal } from "./problem.ts";

/** Reads the value of the header `name`, in which repeats are joined by commas. */
export function parseKey(value: string | undefined, name: string): string | undefined {
  if (value === undefined) return undefined;
  const key = value.startsWith('"') ? parseString(value) : /^[!-~]*$/.test(value) && !/[",]/.test(value) && value;
  if (key === false) {
    throw refusal("key-invalid", `Send one ${name} of printable ASCII, quoted if it has a space, a comma or a quote.`);
  }
  if (key.trim() === "" || key.length > 1024) {
    throw refusal("key-invalid", `The ${name} must have 1 to 1,024 characters, and must not be blank.`);
  }
  return key;
}

/** Checks what the option `key` has returned, which comes from the request too. */
export function givenKey(value: unknown): string | undefined {
  if (value === undefined || value === null) return undefined;
  const key = idAsText(value);
  if (typeof key === "string" && key.trim() !== "" && Buffer.byteLength(key) <= 1024 && !/[\0\p{Surrogate}]/u.test(key)) return key;
  throw refusal("key-invalid", "The key must be a text of 1 to 1,024 bytes, and must not be blank.");
}

export function idAsText(id: unknown): unknown {
  return Number.isSafeInteger(id) || typeof id === "bigint" ? (id as number | bigint).toString() : id;
}

function parseString(value: string): string | false {
  try {
    return parseItem(value)[0] as string;
  } catch {
    return false;
  }
}
