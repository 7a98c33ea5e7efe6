// What a lease keeps in its key's checkpoint. The Python package reads and writes the same format,
// and unfinished keys outlive a release, so it never changes. docs/format.md describes it.
import { createHash } from "node:crypto";
import { fromJson, toJson } from "./json.ts";

export const MARK = "idempotency-pg";

export interface SavedRequest {
  method: string;
  target: string;
  /** The whole Content-Type. */
  type: string;
  /** In base64. */
  body: string;
  /** As JSON text, what a framework's validation has made of the body. */
  json?: string;
}

/** What completeAbandoned needs to run the work again. */
export interface Work {
  kind?: string;
  http?: SavedRequest;
  /** A job's request, as JSON text. */
  request?: string;
}

export interface Progress extends Work {
  /** Each result is JSON text, because jsonb would refuse \u0000 and reorder members. */
  steps: Record<string, string>;
  /** What `save` was last given. */
  checkpoint?: unknown;
}

function isMarked(value: unknown): value is Progress {
  return (value as Record<string, unknown> | null | undefined)?.[MARK] === 1;
}

export function readProgress(text: string | null | undefined): Progress {
  const stored = fromJson(text);
  return isMarked(stored) ? stored : { steps: {}, checkpoint: stored };
}

export function progressJson(progress: Progress): string {
  const { kind, steps, checkpoint } = progress;
  // Programs that use neither steps nor a kind may read their checkpoints in SQL, or with an older package.
  const plain = kind === undefined && Object.keys(steps).length === 0 && !isMarked(checkpoint);
  return (plain ? toJson(checkpoint) : null) ?? JSON.stringify({ [MARK]: 1, ...progress });
}

/** The key to pass on: a UUID of version 8, which is the same in every attempt. */
export function stepKey(scope: string, key: string, name: string): string {
  const hash = createHash("sha256").update(JSON.stringify([scope, key, name])).digest();
  hash[6] = (hash[6]! & 0x0f) | 0x80;
  hash[8] = (hash[8]! & 0x3f) | 0x80;
  return hash.toString("hex", 0, 16).replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}
