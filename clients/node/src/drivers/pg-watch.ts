// Wraps three methods of node-postgres itself, so that the guard sees a write on any connection of
// the process, even in a pool that an ORM hides. Outside guarded work they change nothing.
import { apart, currentWork, inCallersContext } from "../database/context.ts";
import { answer, readCall } from "./pg-call.ts";

type Method = (this: object, ...args: unknown[]) => unknown;

const WRAPPED = Symbol.for("idempotency-pg.wrapped");

/** Replaces the method in the class that first defines it. */
function wrap(object: object, name: string, around: (call: (args: unknown[]) => unknown, args: unknown[]) => unknown): void {
  let owner: Record<string | symbol, unknown> | undefined;
  for (let at: unknown = object; at; at = Object.getPrototypeOf(at)) {
    if (Object.hasOwn(at, name)) owner = at as typeof owner;
  }
  if (!owner) return;
  const wrapped = (owner[WRAPPED] ??= new Set()) as Set<string>;
  if (wrapped.has(name)) return;
  wrapped.add(name);
  const original = owner[name] as Method;
  owner[name] = function (this: object, ...args: unknown[]) {
    return around((given) => original.apply(this, given), args);
  };
}

/**
 * A socket calls back in the context of whoever opened it, and a pool in that of whoever released a
 * connection. Either would make one request's query look like another's.
 */
function connectApart(connect: (args: unknown[]) => unknown, args: unknown[]): unknown {
  const bound = args.map(inCallersContext);
  return apart(() => connect(bound));
}

export function watchPool(pool: object): void {
  wrap(pool, "connect", connectApart);
}

export function watchClient(client: object): void {
  if (WRAPPED in client) return;
  wrap(client, "connect", connectApart);
  wrap(client, "query", (query, args) => {
    const work = currentWork();
    if (!work) return query(args);
    const call = readCall(args);
    const refusal = work.onOtherConnection(call.text);
    if (refusal) return answer(call, Promise.reject(refusal));
    return query(call.callback ? [...call.args, inCallersContext(call.callback)] : args);
  });
}
