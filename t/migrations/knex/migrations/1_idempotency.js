import { readFileSync } from "node:fs";

export const up = (knex) => knex.raw(readFileSync("../idempotency.sql", "utf8"));
export const down = () => Promise.reject(new Error("this migration is not undone"));
