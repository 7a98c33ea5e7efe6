export type { Database, Isolation } from "./database/connection.ts";
export {
  DatabaseUnavailable, IdempotencyError, InProgress, InvalidInput, KeyReused, LeaseLost, TransactionConflict,
  TransactionMisuse,
} from "./errors.ts";
export { Problem, problemResponse } from "./http/problem.ts";
export * from "./jobs.ts";
export { forgetKeys, install, type InstallOptions } from "./setup.ts";
