export type { Database, Isolation } from "./database/connection.ts";
export { apart, providerKey, spend } from "./database/context.ts";
export {
  DatabaseUnavailable, IdempotencyError, InProgress, Interrupted, InvalidInput, KeyReused, LeaseLost,
  TransactionConflict, TransactionMisuse,
} from "./errors.ts";
export type { RouteHandler } from "./http/leased-resume.ts";
export type { RouteLease } from "./http/leased.ts";
export { Problem, problemResponse } from "./http/problem.ts";
export { type AbandonedOptions, completeAbandoned } from "./jobs/abandoned.ts";
export { type KeyState, lookup } from "./jobs/lookup.ts";
export * from "./jobs/once.ts";
export type { Lease } from "./lease/job.ts";
export { forgetKeys, install, type InstallOptions } from "./setup.ts";
