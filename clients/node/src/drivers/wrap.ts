// How an adapter gets to see the queries that bypass the guard's transaction.

type Method = (this: object, ...args: unknown[]) => unknown;
type Around = (call: (args: unknown[]) => unknown, args: unknown[], self: object) => unknown;

const WRAPPED = Symbol.for("idempotency-pg.wrapped");

/** Replaces a method in the class that first defines it, once for each purpose. */
export function wrap(object: object, name: string, around: Around, purpose = "watch"): void {
  let owner: Record<string | symbol, unknown> | undefined;
  for (let at: unknown = object; at; at = Object.getPrototypeOf(at)) {
    if (Object.hasOwn(at, name)) owner = at as typeof owner;
  }
  if (!owner) throw new TypeError(`this version of the database library has no method ${name}, which the guard needs`);
  if (!Object.hasOwn(owner, WRAPPED)) Object.defineProperty(owner, WRAPPED, { value: new Set() });
  const wrapped = owner[WRAPPED] as Set<string>;
  if (wrapped.has(`${purpose} ${name}`)) return;
  wrapped.add(`${purpose} ${name}`);
  const original = owner[name] as Method;
  owner[name] = function (this: object, ...args: unknown[]) {
    return around((given) => original.apply(this, given), args, this);
  };
}
