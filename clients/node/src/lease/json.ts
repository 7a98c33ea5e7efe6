// Requests, results and checkpoints as JSON text.
import { createHash } from "node:crypto";
import { InvalidInput, messageOf } from "../errors.ts";

/** What a value becomes when it is stored as JSON and read back. A Date becomes a string, for one. */
export type AsJson<T> = unknown extends T ? T
  : T extends { toJSON(): infer Json } ? Json
  : T extends object ? { [Name in keyof T]: AsJson<T[Name]> }
  : T;

export function toJson(value: unknown): string | null {
  return JSON.stringify(value) ?? null;
}

export function fromJson(text: string | null | undefined): unknown {
  return typeof text === "string" ? JSON.parse(text) : undefined;
}

/** Refuses what JSON would silently flatten, unless `convert` has made something else of it. */
export function wholeJson(what: string, value: unknown, convert = (member: unknown): unknown => member): string | null {
  try {
    return JSON.stringify(value, (name, given: unknown) => {
      const member = convert(given);
      // A method among an object's members holds no data.
      const lost = typeof member === "function" && name === "" ? "a function" : lostInJson(member);
      if (lost) throw new Error(`JSON cannot hold ${lost}`);
      return member;
    }) ?? null;
  } catch (cause) {
    throw new InvalidInput(`${what} cannot be stored: ${messageOf(cause)}`, { cause });
  }
}

function lostInJson(value: unknown): string | undefined {
  if (typeof value === "number" && !Number.isFinite(value)) return String(value);
  if (typeof value !== "object" || value === null || Array.isArray(value)) return undefined;
  // Not a comparison with Object.prototype, because a test runner may have made the object in another realm.
  const prototype = Object.getPrototypeOf(value) as object | null;
  const plain = prototype === null || Object.getPrototypeOf(prototype) === null;
  return plain || Object.keys(value).length > 0 ? undefined : `the contents of an object of the class ${value.constructor.name}`;
}

/** A job's request. It is only compared, so a collection or a file can stand as a list or a hash. */
export async function requestJson(request: unknown): Promise<string | null> {
  const hashes = new Map<Blob, string>();
  const encode = (): string | null => wholeJson("the request", request, (member) => comparable(member, hashes));
  const text = encode();
  if (hashes.size === 0) return text;
  for (const blob of hashes.keys()) {
    hashes.set(blob, createHash("sha256").update(new Uint8Array(await blob.arrayBuffer())).digest("hex"));
  }
  return encode();
}

/** Stored fingerprints depend on these forms, so they never change. */
function comparable(value: unknown, hashes: Map<Blob, string>): unknown {
  if (value instanceof FormData || value instanceof URLSearchParams) {
    // React adds fields that name the Server Action, and they change with every build.
    const fields = [...value as Iterable<[string, unknown]>].filter(([name]) => !name.startsWith("$ACTION_"));
    return { $form: fields.sort(([a], [b]) => +(a > b) - +(a < b)) };
  }
  if (value instanceof Blob) {
    if (!hashes.has(value)) hashes.set(value, "");
    return { $file: [(value as File).name ?? null, value.type, hashes.get(value)] };
  }
  if (value instanceof Map) return { $map: [...value] };
  if (value instanceof Set) return { $set: [...value] };
  return typeof value === "number" && !Number.isFinite(value) ? { $number: String(value) } : value;
}
