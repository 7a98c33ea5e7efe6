// Wraps three methods of node-postgres itself, so that the guard sees a write on any connection of
// the process, even in a pool that an ORM hides. Outside guarded work they change nothing.
import { apart, currentWork, inCallersContext } from "../database/context.ts";
import { answer, readCall } from "./pg-call.ts";
import { wrap } from "./wrap.ts";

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
