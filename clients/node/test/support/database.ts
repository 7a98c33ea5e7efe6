// A database for each group of tests, owned by a role that is no superuser.
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { after, before } from "node:test";
import { fileURLToPath } from "node:url";
import pg from "pg";

export const editions = ["C", "portable"] as const;
export type Edition = (typeof editions)[number];

async function asSuperuser(database: string | undefined, ...statements: string[]): Promise<void> {
  const client = new pg.Client({ database });
  await client.connect();
  for (const statement of statements) await client.query(statement);
  await client.end();
}

/** install() would choose the C edition, which this server has. */
export function portableScript(...options: string[]): string {
  return execFileSync(fileURLToPath(new URL("../../../../run", import.meta.url)), ["portable", ...options], { encoding: "utf8" });
}

export class TestDatabase {
  readonly name = `app_${randomBytes(6).toString("hex")}`;
  readonly address = { user: this.name, database: this.name };
  readonly pool = new pg.Pool(this.address).on("error", () => {});

  async create(edition?: Edition): Promise<this> {
    await asSuperuser(undefined, `CREATE ROLE ${this.name} LOGIN`, `CREATE DATABASE ${this.name} OWNER ${this.name}`);
    if (edition === "C") await asSuperuser(this.name, "CREATE EXTENSION idempotency");
    if (edition === "portable") await this.pool.query(portableScript());
    await this.pool.query(readFileSync(new URL("../../../suite/schema.sql", import.meta.url), "utf8"));
    return this;
  }

  /** A role without any rights, which the owner may become. */
  async addRole(suffix: string): Promise<string> {
    await asSuperuser(undefined, `CREATE ROLE ${this.name}_${suffix} LOGIN ROLE ${this.name}`);
    return `${this.name}_${suffix}`;
  }

  async value<T>(text: string, ...values: unknown[]): Promise<T> {
    return (await this.pool.query<[T]>({ text, values, rowMode: "array" })).rows[0]![0];
  }

  rows(mark: string): Promise<number> {
    return this.value("SELECT count(*)::integer FROM work WHERE mark = $1", mark);
  }
}

/** For the length of the enclosing suite. Without an edition, the database has none. */
export function testDatabase(edition?: Edition): TestDatabase {
  const db = new TestDatabase();
  before(() => db.create(edition));
  after(() => db.pool.end());
  return db;
}
