// How an adapter gets between the application and its database library.

type Method = (this: object, ...args: unknown[]) => unknown;
type Around = (call: (args: unknown[]) => unknown, args: unknown[], self: object) => unknown;

const WRAPPED = Symbol.for("idempotency-pg.wrapped");

/** Replaces a method in the class that first defines it, once. */
export function wrap(object: object, name: string, around: Around): void {
  let owner: Record<string | symbol, unknown> | undefined;
  for (let at: unknown = object; at; at = Object.getPrototypeOf(at)) {
    if (Object.hasOwn(at, name)) owner = at as typeof owner;
  }
  if (!owner) throw new TypeError(`this version of the database library has no method ${name}, which the guard needs`);
  if (!Object.hasOwn(owner, WRAPPED)) Object.defineProperty(owner, WRAPPED, { value: new Set() });
  const wrapped = owner[WRAPPED] as Set<string>;
  if (wrapped.has(name)) return;
  wrapped.add(name);
  const original = owner[name] as Method;
  owner[name] = function (this: object, ...args: unknown[]) {
    return around((given) => original.apply(this, given), args, this);
  };
}

/** Keeps the calls on each connection in their order, although we hold some of them back. */
export class Turns {
  private readonly last = new WeakMap<object, Promise<void>>();

  has(connection: object): boolean {
    return this.last.has(connection);
  }

  take(connection: object, call: () => unknown): Promise<unknown> {
    const result = (this.last.get(connection) ?? Promise.resolve()).then(call);
    const leave = (): void => void (this.last.get(connection) === turn && this.last.delete(connection));
    const turn = result.then(leave, leave);
    this.last.set(connection, turn);
    // A promise of its own, so that a failure which nobody handles is still reported.
    return result.then();
  }
}
