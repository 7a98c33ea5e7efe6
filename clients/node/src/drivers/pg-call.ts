// The many ways to call client.query of node-postgres, brought to one form.

type Callback = (error: unknown, result?: unknown) => void;

interface Config {
  text?: string;
  values?: unknown;
  cursor?: { text?: string };
  callback?: Callback;
  submit?: unknown;
  rows?: number;
}

export interface Call {
  text: string;
  values: unknown[];
  /** The arguments. Unless it is submittable, they have no callback, so that the driver returns a promise. */
  args: unknown[];
  callback?: Callback;
  /** Whether its result comes in several round trips. */
  inParts: boolean;
  /** A cursor, a stream or the like, which the driver returns at once. */
  submittable?: { handleError(error: unknown, connection: unknown): void };
}

export function readCall(args: unknown[]): Call {
  const config = (typeof args[0] === "string" ? { text: args[0] } : (args[0] ?? {})) as Config;
  const text = config.text ?? config.cursor?.text ?? "";
  const values = [args[1], config.values].find(Array.isArray) ?? [];
  if (config.submit) return { text, values, args, inParts: true, submittable: config as Call["submittable"] };
  const callback = (args.find((arg) => typeof arg === "function") as Callback | undefined) ?? config.callback;
  const first = config.callback ? { ...config, text, callback: undefined } : args[0];
  return { text, values, callback, inParts: Boolean(config.rows), args: [first, typeof args[1] === "function" ? undefined : args[1]] };
}

/** What client.query returns for this call. */
export function answer({ callback, submittable }: Call, result: Promise<unknown>): unknown {
  if (submittable) {
    // The driver would pass the connection, to which a cursor that has never been sent must not write.
    result.catch((error) => submittable.handleError(error, { sync() {} }));
    return submittable;
  }
  if (!callback) return result;
  result.then((value) => callback(null, value), callback);
  return undefined;
}

export function emptyResult(command: string): object {
  return { command, rowCount: null, oid: null, rows: [], fields: [] };
}
